// A handler asks for a signal stack that the program never set up, and needs much room.
#include "scenario.h"

FN void on_signal(int signo) {
    volatile char room[500000];
    for (int i = sizeof room; i--;) room[i] = (char)signo;
    sink = room[0];
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    printf("%d\n", sink);
}

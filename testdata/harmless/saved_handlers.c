// flags: -Wno-deprecated-declarations
// Handlers are saved, moved and chained through calls that the recorder may not see.
#include "scenario.h"

#include <dlfcn.h>

static struct sigaction before_second, before_third;

static void say(const char *text) { sink = (int)write(STDOUT_FILENO, text, strlen(text)); }
static void first(int signo) { (void)signo, say("first\n"); }
static void other(int signo) { (void)signo, say("other\n"); }
static void second(int signo) { say("second "), before_second.sa_handler(signo); }
static void third(int signo) { say("third "), before_third.sa_handler(signo); }

int main(void) {
    signal(SIGUSR1, first);
    sighandler_t saved = sigset(SIGUSR1, SIG_IGN);
    say(saved == first ? "same\n" : "changed\n");
    signal(SIGUSR1, other);
    sigset(SIGUSR1, saved);
    raise(SIGUSR1);

    signal(SIGUSR2, sysv_signal(SIGUSR1, SIG_IGN));
    raise(SIGUSR2);

    __typeof__(sigaction) *unseen = (__typeof__(sigaction) *)dlsym(RTLD_DEFAULT, "sigaction");
    unseen(SIGUSR2, &(struct sigaction){.sa_handler = second}, &before_second);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = third}, &before_third);
    raise(SIGUSR2);
}

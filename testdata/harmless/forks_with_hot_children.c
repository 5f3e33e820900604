// Under a budget, a parent switches off the functions that its children found hot. It does so in the middle of a fork,
// here from inside those functions and beside another thread that runs them.
// cpus: x86-64
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int is_done;

static unsigned serve(unsigned seed, int generations);

__attribute__((noinline)) static unsigned mix(unsigned value, int generations) {
    if (generations) value += serve(value, generations - 1);
    return value * 31 + 7;
}

__attribute__((noinline)) static unsigned serve(unsigned seed, int generations) {
    pid_t child = fork();
    if (child == 0) {
        for (int round = 0; round < 50000; round++) seed = mix(seed, round == 25000 ? generations : 0);
        _exit((int)(seed >> 24));
    }
    int status = 0;
    waitpid(child, &status, 0);
    return (unsigned)status;
}

static void *keep_mixing(void *unused) {
    for (unsigned value = 1; !is_done; usleep(200)) value = mix(value, 0);
    return unused;
}

int main(void) {
    for (unsigned request = 0; request < 4; request++) printf("%u\n", mix(request, 3));
    pthread_t other;
    pthread_create(&other, NULL, keep_mixing, NULL);
    for (unsigned request = 4; request < 8; request++) printf("%u\n", mix(request, 2));
    is_done = 1;
    return pthread_join(other, NULL);
}

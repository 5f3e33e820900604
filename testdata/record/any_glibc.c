// Uses what the preloaded library takes from the C library: signals, jumps, threads, forks and dlopen. With an
// argument, it then uses a block after freeing it.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef PLUGIN
static void *count_one(void *count) {
    ++*(int *)count;
    return NULL;
}

int run_threads(void) {
    int count = 0;
    pthread_t thread;
    while (count < 300 && pthread_create(&thread, NULL, count_one, &count) == 0) pthread_join(thread, NULL);
    return count;
}
#else
static sigjmp_buf back;
int **volatile block;

static void jump_back(int signo) { siglongjmp(back, signo); }

__attribute__((noipa)) static void drop_block(void) {
    free(block);
    __asm__ volatile("");
}

__attribute__((noipa)) static int use_block(void) { return **block; }

int main(int count, char **words) {
    if (signal(SIGABRT, jump_back) == SIG_DFL) puts("default handler");
    if (!sigsetjmp(back, 1)) raise(SIGABRT);
    puts("jumped");
    int (*run_threads)(void) = dlsym(dlopen("./plugin.so", RTLD_NOW), "run_threads");
    printf("%d threads\n", run_threads());
    int status = 0;
    if (fork() == 0) _exit(7);
    wait(&status);
    printf("child %d\n", WEXITSTATUS(status));
    if (count == 1) return 0;
    block = malloc(1 << 20);
    block[0] = &status;
    drop_block();
    return use_block();
}
#endif

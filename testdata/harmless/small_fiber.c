// A fiber with a stack of 1.5 KiB, or of the size given, makes hot calls, allocates, locks and forks.
// flags: -Wl,-z,now
// cpus: x86-64
#include "scenario.h"
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

enum { GUARD = 4096 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

FN void count(void) { sink = sink + 1; }

FN void work(void) {
    for (int round = 0; round < 100000; round++) count();
    pthread_mutex_lock(&mutex);
    void *volatile block = malloc(40);
    free(block);
    pthread_mutex_unlock(&mutex);
}

FN void serve(void) {
    for (int request = 0; request < 3; request++) {
        pid_t child = fork();
        work();
        if (child == 0) _exit(request);
        int status = 0;
        waitpid(child, &status, 0);
        sink = sink + status;
    }
}

int main(int count_of_words, char **words) {
    static ucontext_t scheduler, fiber;
    void *volatile first = malloc(40); // The allocator's first call needs more stack than later ones.
    free(first);
    char *bottom = (char *)mmap(NULL, 2 * GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    mprotect(bottom - GUARD, GUARD, PROT_NONE);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = bottom, .ss_size = count_of_words > 1 ? atoi(words[1]) : 1536};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, serve, 0);
    swapcontext(&scheduler, &fiber);
    printf("%d\n", sink);
}

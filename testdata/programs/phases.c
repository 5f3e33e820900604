/* usage: phases [exit]. Goes through the occasions of docs/recorder.md's table of system calls, and names each to
   strace by a write that fails. */
#include "scenario.h"
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#ifdef CORETRACE
#include <coretrace.h>
#else
#define CORETRACE_MARK(name, value)
#define coretrace_pause()
#define coretrace_resume()
#define coretrace_set_ring_size(bytes)
#define coretrace_snapshot(path, milliseconds)
#endif

#define PHASE(name) (sink = (int)write(-1, "" name, sizeof name - 1))

static jmp_buf place;
static void (*unseen_longjmp)(jmp_buf, int);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *volatile block;

FN void leaf(void) { WORK(); }
FN void nap(void) { usleep(1100000); WORK(); }
FN void jump(void) { unseen_longjmp(place, 1); }
FN void deep(int depth) { if (depth) deep(depth - 1); WORK(); }
FN void on_signal(int signo) { leaf(); sink = signo; }

FN void run(void) {
    nap();
    for (int i = 0; i < 100000; i++) leaf();
    deep(5000);
    if (!setjmp(place)) jump();
    leaf();
    raise(SIGUSR1);
    CORETRACE_MARK("mark", 1);
    pthread_mutex_lock(&mutex);
    free(block = malloc(10));
    pthread_mutex_unlock(&mutex);
}

UNTRACED void *on_thread(void *unused) {
    PHASE("A thread's first call");
    leaf();
    PHASE("A thread's exit");
    return unused;
}

UNTRACED int main(int count, char **arguments) {
    char high_stack[1 << 16];
    unseen_longjmp = dlsym(RTLD_DEFAULT, "longjmp");
    PHASE("A thread's first call");
    leaf();
    PHASE("A wrapped call");
    sigaltstack(&(stack_t){.ss_sp = high_stack, .ss_size = sizeof high_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    prctl(PR_SET_NAME, "phases");
    mlockall(MCL_CURRENT | MCL_ONFAULT);
    munlockall();
    PHASE("Any later call");
    if (count == 1) run();
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        PHASE("A thread's first call");
        pthread_create(&thread, NULL, on_thread, NULL);
        pthread_join(thread, NULL);
    }
    PHASE("A pause");
    coretrace_pause();
    coretrace_resume();
    PHASE("A resize");
    coretrace_set_ring_size(1 << 22);
    PHASE("A snapshot");
    coretrace_snapshot("snapshot", 0);
    PHASE("A fork");
    if (fork() == 0) raise(SIGKILL);
    wait(NULL);
    if (count > 1) return PHASE("An exit or exec"), !arguments;
    PHASE("A fatal signal");
    abort();
}

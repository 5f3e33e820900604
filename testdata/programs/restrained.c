/* usage: restrained HOW. Puts the recorder where it has to hold back, and mostly ends with a fault. */
#include "../harmless/crowd.h"
#include "../harmless/filter.h"
#include <coretrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

void put_back(int signo), chain_to_the_end(int signo);

FN void before(void) { WORK(); }
FN void after(void) { WORK(); }
FN void in_child(void) { WORK(); }
FN void nap(void) { usleep(1100000); WORK(); }
FN void touch(void) { FAULT(); }
FN void on_alarm(int signo) { sink = signo; }
FN void dirty_stack(void) { volatile int words[4096]; for (int i = 0; i < 4096; i++) words[i] = SIGSEGV; sink = words[0]; }

FN void touch_while_timer_runs(void) { ualarm(200, 200); touch(); WORK(); }

FN void *busy(void *unused) {
    CORETRACE_MARK("of a busy thread", 1);
    for (int i = 0; i < 1000; i++) before();
    return unused;
}

FN void *brief(void *crashes) { if (crashes) touch(); WORK(); return NULL; }

FN void run_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
    pthread_join(thread, NULL);
}

UNTRACED void print_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int lines = 0;
    for (int letter; (letter = getc(maps)) != EOF;) lines += letter == '\n';
    fclose(maps);
    printf("%d\n", lines);
}

UNTRACED void show_files(void) { sink = system("du -kc rings/* | tail -1 | cut -f1"); }

int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    before();
    if (!strcmp(how, "mild-filter")) install_filter(BY_PRCTL, CALLS(SYS_ptrace), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    if (!strcmp(how, "tight-filter")) ALLOW_ONLY(BY_PRCTL, SYS_wait4);
    if (!strcmp(how, "confined-exit")) { ALLOW_ONLY(BY_PRCTL, SYS_exit_group); exit(3); }
    if (!strcmp(how, "strict")) { prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); touch(); }
    if (!strcmp(how, "timer")) { signal(SIGALRM, on_alarm); gather_crowd(40, 1 << 16, touch_while_timer_runs); }
    if (!strcmp(how, "put-back")) put_back(SIGSEGV);
    if (!strcmp(how, "chained")) chain_to_the_end(SIGSEGV);
    if (!strcmp(how, "limited")) { setrlimit(RLIMIT_AS, &(struct rlimit){400 << 20, 400 << 20}); gather_crowd(40, 1 << 16, touch); }
    if (!strcmp(how, "idle")) return gather_crowd(40, 1 << 16, show_files) != 40;
    if (!strcmp(how, "reused")) { for (int i = 0; i < 5; i++) run_thread(busy, NULL); run_thread(brief, &count); }
    if (!strcmp(how, "raw-fork") && syscall(SYS_fork) == 0) { in_child(); raise(SIGKILL); }
    if (!strcmp(how, "raw-child-crashes") && syscall(SYS_fork) == 0) { in_child(); touch(); }
    if (!strcmp(how, "long-past")) {
        for (int i = 0; i < 100000; i++) before();
        if (fork() == 0) { in_child(); raise(SIGKILL); }
    }
    if (!strcmp(how, "older-child") && fork() == 0) { in_child(); nap(); after(); raise(SIGKILL); }
    if (!strcmp(how, "fork") && fork() == 0) { in_child(); exit(0); }
    if (wait(NULL) > 0 && strcmp(how, "raw-fork") != 0) return 0;
    if (!strcmp(how, "mappings")) {
        for (int round = 0; round < 2; round++) {
            for (int i = 0; i < 300; i++) {
                coretrace_set_ring_size(i % 2 ? 4096 : 1 << 21);
                run_thread(brief, NULL);
            }
            print_mappings();
        }
        return 0;
    }
    dirty_stack();
    after();
    touch();
    WORK();
}

/* usage: fates HOW. Dies, or only seems to, in one of the ways that are easy to lose or to invent. */
#include "scenario.h"
#include <sys/syscall.h>
#include <sys/wait.h>
void install_library_handler(void);
void exit_in_library(void);
static volatile int arrived;
static pthread_t thread;
FN void step(void) { WORK(); }
FN void fault(void) { FAULT(); WORK(); }
FN int recurse(int depth) { volatile char room[256] = {(char)depth}; return depth < 0 ? 0 : recurse(depth + 1) + room[0]; }
FN void *fault_in_thread(void *unused) { fault(); return unused; }
FN void *step_and_die(void *unused) { step(); raise(SIGKILL); return unused; }
FN void *idle(void *unused) { step(); arrived = 1; for (;;) pause(); return unused; }
/* Only a handler blocks every signal, so this waits until the other thread is in the recorder's. */
UNTRACED void await_handler(pid_t tid) {
    char path[64], text[4096] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/status", tid);
    while (!strstr(text, "SigBlk:\tfffffff")) {
        FILE *file = fopen(path, "r");
        text[fread(text, 1, sizeof text - 1, file)] = 0;
        fclose(file);
    }
    /* The kernel blocks them before the handler's first instruction runs. */
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    for (char state = 0; state != 'S' && state != 't';) {
        FILE *file = fopen(path, "r");
        if (fscanf(file, "%*[^)]) %c", &state) != 1) state = 0;
        fclose(file);
    }
}
UNTRACED void *announce_and_fault(void *unused) { arrived = gettid(); fault(); return unused; }
UNTRACED void after_other_crash(void) {
    pthread_create(&thread, 0, announce_and_fault, 0);
    while (!arrived) continue;
    await_handler(arrived);
}
UNTRACED void give_up_rights(void) { if (geteuid() == 0 && setuid(65534) && chroot(".")) abort(); }
UNTRACED int in_child(void) { return fork() == 0 || (wait(0), 0); }
int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    step();
#define IS(name) (!strcmp(how, name))
    if (IS("fault")) fault();
    if (IS("overflow")) return recurse(0);
    if (IS("exit-meanwhile")) after_other_crash(), exit(0);
    if (IS("_exit-meanwhile")) after_other_crash(), _exit(0);
    if (IS("exec-meanwhile")) after_other_crash(), execl("/bin/true", "true", (char *)0);
    if (IS("bare-exit-meanwhile")) after_other_crash(), syscall(SYS_exit_group, 0);
    if (IS("second-fault")) after_other_crash(), *(volatile int *)0x1230 = 1;
    if (IS("library-handler")) install_library_handler(), fault();
    if (IS("library-exit")) exit_in_library();
    if (IS("child-thread") && in_child()) pthread_create(&thread, 0, step_and_die, 0), pthread_join(thread, 0);
    if (IS("child-abort") && in_child()) abort();
    if (IS("child-and-parent-abort")) in_child(), abort();
    if (IS("no-descriptors")) { while (dup(0) >= 0) continue; fault(); }
    if (IS("unprivileged-fault") && in_child()) give_up_rights(), fault();
    if (IS("unprivileged-kill") && in_child()) give_up_rights(), step_and_die(0);
    for (int i = 0; IS("unprivileged-exits") && i < 3; i++) if (in_child()) give_up_rights(), step(), exit(0);
    if (IS("failed-exec")) {
        pthread_create(&thread, 0, idle, 0);
        while (!arrived) continue;
        execl("/no/such/file", "x", (char *)0);
        step_and_die(0);
    }
    if (IS("linger")) { puts("ready"); fflush(stdout); idle(0); }
    return 0;
}

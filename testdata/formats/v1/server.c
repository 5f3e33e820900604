/* Leaves every kind of event, block and side ring of format version 1, and rings of its own for layouts/.
   usage: server warm | snapshot | abort | crash

   Its stacks begin and end in its own code, so a reader needs no copy of the C library. */
#define _GNU_SOURCE
#include <coretrace.h>
#include <dlfcn.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>

#include "scenario.h"

/* Calls `body` in a frame that an unwinder takes for the outermost one. */
void *outermost(void *body);
__asm__(".text\n.globl outermost\n.type outermost, @function\noutermost:\n.cfi_startproc\n.cfi_undefined rip\n"
        "push %rax\ncall *%rdi\npop %rax\nret\n.cfi_endproc\n.size outermost, . - outermost");

static int arrivals[2];
static void arrive(void) { if (write(arrivals[1], "", 1) != 1) exit(1); }
static inline __attribute__((always_inline)) void block_in(long call, void *first, long second, long third) {
    register long fourth __asm__("r10") = 0;
    __asm__ volatile("syscall" : "+a"(call) : "D"(first), "S"(second), "d"(third), "r"(fourth) : "rcx", "r11", "memory");
}

/* skip.txt lists the first two. */
FN int cache_find(int key) __asm__("_ZN5cache4findEi");
FN int cache_find(int key) { return sink + key; }
FN void checksum(void) { WORK(); }
FN void parse(void) { WORK(); }
FN void warm(int rounds) { while (rounds--) cache_find(rounds), checksum(); parse(); WORK(); }

enum phase { NOTED, OPENED, CLOSED, MEASURED };
struct entry {
    struct timespec when;                 /* at offset 0 */
    uint64_t ns, us, s, cycles;           /* 16 */
    double ms;                            /* 48 */
    const char *text;                     /* 56 */
    void (*code)(void);                   /* 64 */
    char tag[8];                          /* 72 */
    int64_t level;                        /* 80 */
    enum phase phase;                     /* 88 */
    uint32_t packed;                      /* 92 */
    int tid;                              /* 96 */
    float share;                          /* 100 */
    char letter;                          /* 104 */
};
struct journal { uint64_t written; int newest; struct entry entries[8]; };
struct queue { struct queue *next; struct entry *slots, *end, *head; int capacity, lapped, tid; char owner[8]; };
__thread struct journal journal;
struct journal shared[2];
struct entry slots[4], bare[8];
struct queue queue = {.slots = slots, .end = slots + 4, .head = slots, .capacity = 4, .owner = "server"}, idle = {&queue};
struct { long unused; struct queue *first; } queues = {0, &idle};
unsigned bare_written;

UNTRACED void note(enum phase phase, const char *text, int64_t level) {
    struct timespec now, wall;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_gettime(CLOCK_REALTIME, &wall);
    uint64_t ns = now.tv_sec * 1000000000ULL + now.tv_nsec;
    struct entry entry = {
        now, ns, wall.tv_sec * 1000000ULL + wall.tv_nsec / 1000, now.tv_sec, __builtin_ia32_rdtsc(), ns / 1e6, text,
        parse, "tag", level, phase, phase << 4 | 9, gettid(), 0.25F, "ibec"[phase],
    };
    journal.entries[journal.written++ % 8] = bare[bare_written++ % 8] = *queue.head++ = entry;
    shared[1].entries[shared[1].newest = shared[1].written++] = entry;
    if (queue.head == queue.end) queue.head = slots, queue.lapped = 1;
    queue.tid = entry.tid;
    usleep(100);
}

static jmp_buf out;
static ucontext_t home, away;
static char fiber_stack[1 << 14];
FN void reject(void) { usleep(200); longjmp(out, 1); }
FN void validate(void) { reject(); WORK(); }
FN void yield(void) { usleep(200); swapcontext(&away, &home); WORK(); }
FN void fiber(void) { yield(); parse(); WORK(); }
FN void pausing(void) { coretrace_pause(); WORK(); }
FN void resuming(void) { coretrace_resume(); parse(); WORK(); }

FN void schedule(void) {
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof fiber_stack};
    away.uc_link = &home;
    makecontext(&away, fiber, 0);
    swapcontext(&home, &away);
    swapcontext(&home, &away);
}

FN void request(int id) {
    CORETRACE_SPAN("request", id);
    CORETRACE_MARK("token", 0xf123456789abcdefULL);
    CORETRACE_COUNTER("balance", -id);
    usleep(200);
    parse();
}

FN void finish(void) { parse(); WORK(); }
FN void ignore(void) { coretrace_ignore_thread(); parse(); arrive(); block_in(SYS_pause, 0, 0, 0); }

/* Its ring wraps, so that only its slow calls and marks reach back. */
FN void wrap(void) {
    request(1);
    if (!setjmp(out)) validate();
    schedule();
    for (int i = 0; i < 200; i++) parse();
    request(2);
    arrive();
    block_in(SYS_pause, 0, 0, 0);
}

/* Deeper than the shadow stack. */
FN void descend(int levels) { if (levels) descend(levels - 1); else arrive(), block_in(SYS_pause, 0, 0, 0); WORK(); }
FN void dive(void) { descend(4100); WORK(); }

/* Returns from a call that the recorder did not see begin. */
void __cyg_profile_func_exit(void *function, void *call_site);
FN void stray(void) { __cyg_profile_func_exit(parse, 0); arrive(); block_in(SYS_pause, 0, 0, 0); }

/* Each of two threads holds one mutex, and waits for the other as pthread_mutex_lock would. */
static pthread_mutex_t accounts[2];
FN void transfer(int from) {
    pthread_mutex_lock(&accounts[from]);
    accounts[from].__data.__lock = 2;
    arrive();
    while (!*(volatile int *)&accounts[!from].__data.__nusers) usleep(1000);
    usleep(1000);
    block_in(SYS_futex, &accounts[!from], FUTEX_WAIT_PRIVATE, 2);
}
FN void credit(void) { transfer(0); WORK(); }
FN void debit(void) { transfer(1); WORK(); }

UNTRACED void spawn(const char *name, void (*body)(void)) {
    pthread_t thread;
    pthread_attr_t small;
    char byte;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_create(&thread, &small, outermost, (void *)body);
    if (!name) pthread_join(thread, NULL);
    else if (read(arrivals[0], &byte, 1) == 1) pthread_setname_np(thread, name);
}

static const char *how;
static inline __attribute__((always_inline)) void store(void) { FAULT(); }
FN void commit(void) { store(); WORK(); }

FN void use_plugin(void) {
    void *library = dlopen("libguest.so", RTLD_NOW);
    ((void (*)(int))dlsym(library, "plugin_run"))(0);
    dlclose(library);
}

FN void serve(void) {
    coretrace_set_ring_size(16 << 10);
    if (strcmp(how, "snapshot")) use_plugin();
    warm(3);
    if (!setjmp(out)) validate();
    schedule();
    pausing();
    resuming();
    if (pipe(arrivals)) exit(1);
    spawn(NULL, finish), spawn(NULL, finish), spawn("ignored", ignore), spawn("wrapped", wrap), spawn("deep", dive);
    spawn("stray", stray), spawn("credit", credit), spawn("debit", debit);
    usleep(20000);
    note(NOTED, "listening", 1), note(OPENED, "query", 2), note(MEASURED, "backlog", -3), note(CLOSED, "query", 4);
    note(OPENED, "update", 5), note(NOTED, "writing", -6);
    request(3);
    CORETRACE_SPAN("commit", 4);
    if (!strcmp(how, "snapshot")) _exit(coretrace_snapshot("snapshot", 25));
    if (!strcmp(how, "abort")) abort();
    commit();
}

UNTRACED int main(int count, char **words) {
    how = words[count - 1];
    if (strcmp(how, "warm")) outermost(serve);
    warm(100000);
    return coretrace_snapshot("snapshot", 0);
}

/* The recorder's system calls. One that the program's sandbox forbids fails with EPERM and is never made.
   They bypass libc, whose functions the program may have replaced with traced code. */
#include "base.h"

#include <fcntl.h>
#include <sys/mman.h>

const struct coretrace_sandbox *coretrace_sandbox;

/* libc makes these itself when a thread starts or ends, so a filter that lets a program have threads allows them. */
static bool is_needed_by_threads(long number, const long *arguments) {
    return number == SYS_mmap || number == SYS_mprotect || number == SYS_munmap || number == SYS_futex ||
           number == SYS_rt_sigprocmask || (number == SYS_madvise && arguments[2] == MADV_DONTNEED);
}

bool coretrace_may_call(long number, const long *arguments) {
    const struct coretrace_sandbox *sandbox = coretrace_sandbox;
    if (!sandbox) return true;
    if (sandbox->bans_on_all_calls || (sandbox->has_unseen_filter && !is_needed_by_threads(number, arguments)))
        return false;
    uint64_t used = coretrace_least(__atomic_load_n(&sandbox->used, __ATOMIC_ACQUIRE), FILTER_ROOM);
    for (uint64_t at = 0; at < used; at += 1ULL + sandbox->filters[at].constant) {
        const struct coretrace_instruction *heading = &sandbox->filters[at];
        uint32_t length = (uint32_t)coretrace_least(heading->constant, used - at - 1);
        if (heading->code && !coretrace_filter_allows(heading + 1, length, number, arguments)) return false;
    }
    return true;
}

long coretrace_call_unchecked(long number, const long *arguments) {
#ifdef __x86_64__
    register long fourth __asm__("r10") = arguments[3], fifth __asm__("r8") = arguments[4],
                         sixth __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long call __asm__("x8") = number, first __asm__("x0") = arguments[0], second __asm__("x1") = arguments[1];
    register long third __asm__("x2") = arguments[2], fourth __asm__("x3") = arguments[3];
    register long fifth __asm__("x4") = arguments[4], sixth __asm__("x5") = arguments[5];
    __asm__ volatile("svc 0"
                     : "+r"(first)
                     : "r"(call), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "memory");
    return first;
#endif
}

long coretrace_call(long number, const long *arguments) {
    return coretrace_may_call(number, arguments) ? coretrace_call_unchecked(number, arguments) : -EPERM;
}

/* Opens nothing if the sandbox forbids closing, since the program would then see a descriptor that it did not open. */
long coretrace_open(const char *path, int flags) {
    return MAY_CALL(SYS_close, STDERR_FILENO + 1) ? SYSTEM_CALL(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600)
                                                  : -EPERM;
}

/* For the small files of /proc. Ends the text with a NUL, and returns its length. */
size_t coretrace_read_file(const char *path, char *text, size_t room) {
    long file = coretrace_open(path, O_RDONLY);
    long length = file < 0 ? 0 : SYSTEM_CALL(SYS_read, file, text, room - 1);
    if (file >= 0) SYSTEM_CALL(SYS_close, file);
    if (length < 0) length = 0;
    text[length] = 0;
    return (size_t)length;
}

/* The calling thread's tid, without a system call: libc makes the id of a thread's CPU clock from the tid that it has
   stored. After a raw fork, that is still the parent's. */
uint32_t coretrace_tid_from_libc(void) {
    clockid_t clock = 0;
    return pthread_getcpuclockid(pthread_self(), &clock) == 0 ? (uint32_t)(~clock >> 3) : 0;
}

uint32_t coretrace_tid(void) {
    long tid = SYSTEM_CALL(SYS_gettid);
    return tid > 0 ? (uint32_t)tid : coretrace_tid_from_libc();
}

uint32_t coretrace_pid(void) {
    long pid = SYSTEM_CALL(SYS_getpid);
    return pid > 0 ? (uint32_t)pid : coretrace_process->pid;
}

/* Probes the address with a futex wait, which fails with EFAULT if it cannot read the word there. The wait returns at
   once unless the word has the value given, and otherwise sleeps for 50 µs even with a timeout of 0. So the value is a
   rare one, and not the start of a magic number. */
static bool probe_faults(uintptr_t word) {
    return SYSTEM_CALL(SYS_futex, word, FUTEX_WAIT_PRIVATE, ~(uint32_t)CORETRACE_SLEEP_MAGIC,
                       (&(struct timespec){0, 0})) == -EFAULT;
}

/* False if a sandbox forbids the probe. `coretrace_is_readable` then takes any address but null to be readable. */
bool coretrace_can_probe(void) { return probe_faults(sizeof(uint32_t)); }

bool coretrace_is_readable(const void *address) {
    uintptr_t word = (uintptr_t)address & ~(uintptr_t)3;
    return word && !probe_faults(word);
}

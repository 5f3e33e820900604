/* Under `coretrace run`, reports the Rust panic that ends a process.

   Such a panic unwinds the main thread and exits with status 101, and by then its stack and message are gone. So the
   process is read when a panic starts that only the runtime around `main` will catch. The supervisor keeps what it
   read, and reports it if that exit follows. */
#include "preload.h"

#include "../runtime/owner/owner.h"

#include <stdlib.h>
#include <unwind.h>

#ifdef __x86_64__
#define PANIC_STATUS 101
/* From the runtime's catch: lang_start_internal, perhaps lang_start, main, two frames of glibc, _start and its end. */
#define MAX_FRAMES_FROM_CATCH 7
/* A C program whose `main` calls Rust that catches its own panics looks the same, and each reading takes a while. */
#define MAX_READINGS 3
enum { OMITTED = 0xff, ULEB128 = 0x01, UDATA4 = 0x03 };

struct search {
    __typeof__(_Unwind_GetLanguageSpecificData) *table_of;
    __typeof__(_Unwind_GetRegionStart) *start_of;
    __typeof__(_Unwind_GetIP) *return_address_of;
    unsigned frames_from_catch;
};

static uint64_t take(const uint8_t **bytes, uint8_t encoding) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += encoding == UDATA4 ? 8 : 7) {
        uint8_t byte = *(*bytes)++;
        number |= (uint64_t)(encoding == UDATA4 ? byte : byte & 0x7f) << shift % 64;
        if (encoding == UDATA4 ? shift == 24 : !(byte & 0x80)) return number;
    }
}

/* Whether a frame catches the exception, according to its table of call sites in the Itanium C++ ABI's format. A site
   with no action only cleans up. */
static bool catches(const struct search *search, struct _Unwind_Context *frame) {
    const uint8_t *table = search->table_of(frame);
    if (!table || *table++ != OMITTED) return false;
    if (*table++ != OMITTED) take(&table, ULEB128);
    uint8_t encoding = *table++;
    uint64_t size = take(&table, ULEB128), offset = search->return_address_of(frame) - 1 - search->start_of(frame);
    for (const uint8_t *end = table + size; table < end && (encoding == ULEB128 || encoding == UDATA4);) {
        uint64_t start = take(&table, encoding), length = take(&table, encoding), landing_pad = take(&table, encoding),
                 action = take(&table, ULEB128);
        if (offset - start < length) return landing_pad && action;
    }
    return false;
}

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *frame, void *context) {
    struct search *search = context;
    if (search->frames_from_catch || catches(search, frame)) search->frames_from_catch++;
    return search->frames_from_catch > MAX_FRAMES_FROM_CATCH ? _URC_END_OF_STACK : _URC_NO_REASON;
}

#define UNWINDERS(name) ((__typeof__(name) *)coretrace_find_definition(#name, 0).address)

static bool is_caught_around_main(void) {
    struct search search = {UNWINDERS(_Unwind_GetLanguageSpecificData), UNWINDERS(_Unwind_GetRegionStart),
                            UNWINDERS(_Unwind_GetIP), 0};
    __typeof__(_Unwind_Backtrace) *walk = UNWINDERS(_Unwind_Backtrace);
    if (walk && search.table_of && search.start_of && search.return_address_of) walk(count_frame, &search);
    return search.frames_from_catch > 0 && search.frames_from_catch <= MAX_FRAMES_FROM_CATCH;
}

static void confirm_at_exit(int status, void *unused) {
    (void)unused;
    if (status == PANIC_STATUS) coretrace_call_supervisor(CORETRACE_ENDED_BY_PANIC, NULL, 0);
}

/* The registers that the assembly watcher below has pushed, and its caller's return address. */
struct raising {
    const struct _Unwind_Exception *exception;
    greg_t r15, r14, r13, r12, rbp, rbx, return_address;
};

#pragma GCC visibility push(hidden)
__attribute__((used)) void (*coretrace_real_raise)(void);
void WATCHER(_Unwind_RaiseException)(void);

/* A later panic may only be about this one, as when this one poisons a lock. */
static void note_panic(uint64_t caller) {
    if (!coretrace_history) return;
    uint64_t number = __atomic_fetch_add(&coretrace_history->panic_count, 1, __ATOMIC_RELAXED);
    if (number >= CORETRACE_PANICS) return;
    coretrace_fill_object_call(&coretrace_history->panics[number], number + 1, caller);
    coretrace_copy_stack((const void *)(number + 1), false);
}

static void have_read_if_fatal(const struct raising *caller) {
    static unsigned readings;
    static ucontext_t context;
    if (!coretrace_settings.folder[0] || readings == MAX_READINGS) return;
    int saved = errno;
    if (coretrace_tid() == coretrace_pid() && is_caught_around_main() &&
        (readings++ || on_exit(confirm_at_exit, NULL) == 0)) {
        context.uc_mcontext = (mcontext_t){.gregs = {[REG_RIP] = caller->return_address - 1,
                                                     [REG_RSP] = (greg_t)(caller + 1),
                                                     [REG_RBX] = caller->rbx,
                                                     [REG_RBP] = caller->rbp,
                                                     [REG_R12] = caller->r12,
                                                     [REG_R13] = caller->r13,
                                                     [REG_R14] = caller->r14,
                                                     [REG_R15] = caller->r15,
                                                     [REG_RDI] = (greg_t)caller->exception}};
        coretrace_be_read_at_panic(&context);
    }
    errno = saved;
}

__attribute__((used)) void coretrace_on_raise(const struct raising *caller) {
    /* Rust marks its exceptions with the class "MOZ\0RUST", whose byte order differs between its releases. */
    uint64_t language = caller->exception->exception_class, rust = 0x4d4f5a0052555354;
    if (language != rust && language != __builtin_bswap64(rust)) return;
    have_read_if_fatal(caller);
    note_panic((uint64_t)caller->return_address);
}
#pragma GCC visibility pop

__asm__(".pushsection .text\n"
        ".type coretrace_watch__Unwind_RaiseException, @function\n"
        "coretrace_watch__Unwind_RaiseException:\n"
        ".cfi_startproc\n"
        "endbr64\n"
        ".irp register, rbx, rbp, r12, r13, r14, r15, rdi\n"
        "push %\\register\n .cfi_adjust_cfa_offset 8\n"
        ".endr\n"
        "mov %rsp, %rdi\n"
        "call coretrace_on_raise\n"
        "mov (%rsp), %rdi\n"
        "add $56, %rsp\n .cfi_adjust_cfa_offset -56\n"
        "jmp *coretrace_real_raise(%rip)\n"
        ".cfi_endproc\n"
        ".size coretrace_watch__Unwind_RaiseException, . - coretrace_watch__Unwind_RaiseException\n"
        ".popsection");

const struct coretrace_import coretrace_panic_imports[] = {
    {"_Unwind_RaiseException", WATCHER(_Unwind_RaiseException), &coretrace_real_raise, CORETRACE_ANY_DEFINITION}, {0}};
#else
const struct coretrace_import coretrace_panic_imports[] = {{0}};
#endif

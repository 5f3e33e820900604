/* Where a thread keeps the pointer to its block.

   Initial-exec TLS would be the fastest, but dlopen then has to fit all of a library's thread-local variables
   into a small reserve, and fails if it cannot. So only the owner's variable is used, a library reaches it
   through a TLS descriptor, and the hooks use its offset wherever that turns out to be fixed. */
#include "base.h"

/* The two offsets have a page to themselves. With a ring file, a child finds it wiped, so its hooks ask the owner
   before they write to a block that is still the parent's. */
/* clang-format off */
__asm__(".pushsection " WIPED_SECTION ", \"aw\", %nobits\n"
        ".balign " EXPANDED_STRING(LARGEST_PAGE) "\n"
        ".globl coretrace_exact_offset, coretrace_sampled_offset\n"
        ".hidden coretrace_exact_offset, coretrace_sampled_offset\n"
        "coretrace_exact_offset: .zero 8\n"
        "coretrace_sampled_offset: .zero " EXPANDED_STRING(LARGEST_PAGE) " - 8\n"
        ".popsection");
/* clang-format on */

/* Lets this copy's hooks find their thread's block by themselves, if that is possible. */
void coretrace_use_fixed_offset(void) {
    const struct coretrace_settings *settings = coretrace_process->settings;
    intptr_t *offset = settings->is_sampled ? &coretrace_sampled_offset : &coretrace_exact_offset;
    if (*offset != settings->local_offset) *offset = settings->local_offset;
}

__attribute__((used, visibility("hidden"))) __thread struct coretrace_local coretrace_local_variable;

#ifdef IN_SHARED_LIBRARY
#ifdef __x86_64__
/* The call through the TLS descriptor is a function of its own, since the loader's resolver may clobber every register
   that a call may. */
__asm__(".pushsection .text\n"
        ".type resolve_descriptor, @function\n"
        "resolve_descriptor:\n"
        ".cfi_startproc\n"
        "push %rdi\n"
        ".cfi_adjust_cfa_offset 8\n"
        "lea coretrace_local_variable@tlsdesc(%rip), %rax\n"
        "mov %rax, (%rdi)\n"
        "call *coretrace_local_variable@tlscall(%rax)\n"
        "pop %rdi\n"
        ".cfi_adjust_cfa_offset -8\n"
        "ret\n"
        ".cfi_endproc\n"
        ".size resolve_descriptor, . - resolve_descriptor\n"
        ".popsection");
__attribute__((visibility("hidden"))) intptr_t resolve_descriptor(const intptr_t **descriptor);
#else
static intptr_t resolve_descriptor(const intptr_t **descriptor) {
    register intptr_t offset __asm__("x0");
    register const intptr_t *found __asm__("x2");
    __asm__ volatile("adrp x0, :tlsdesc:coretrace_local_variable\n"
                     "ldr x1, [x0, :tlsdesc_lo12:coretrace_local_variable]\n"
                     "add x0, x0, :tlsdesc_lo12:coretrace_local_variable\n"
                     "mov x2, x0\n"
                     ".tlsdesccall coretrace_local_variable\n"
                     "blr x1"
                     : "=r"(offset), "=r"(found)
                     :
                     : "x1", "x30", "cc");
    *descriptor = found;
    return offset;
}
#endif

/* The variable's offset from the thread pointer, or 0 if it differs between threads. A TLS descriptor for a fixed
   offset holds that offset in its second word. In an executable, the linker has replaced the descriptor's address with
   the offset itself. */
intptr_t coretrace_local_offset(void) {
    const intptr_t *descriptor = NULL;
    intptr_t offset = resolve_descriptor(&descriptor);
    return (intptr_t)descriptor == offset || descriptor[1] == offset ? offset : 0;
}

struct coretrace_local *coretrace_local(void) {
    const intptr_t *descriptor = NULL;
    return (struct coretrace_local *)((char *)__builtin_thread_pointer() + resolve_descriptor(&descriptor));
}
#else
intptr_t coretrace_local_offset(void) {
    return (intptr_t)&coretrace_local_variable - (intptr_t)__builtin_thread_pointer();
}

struct coretrace_local *coretrace_local(void) { return &coretrace_local_variable; }
#endif

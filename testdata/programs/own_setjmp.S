/* _setjmp and longjmp that mask pointers as glibc 2.44 does, with a key that is not in the thread's control block.
   ROTATION is 17 there; any other number stands for a scheme that the recorder does not know. */
.macro each_register plain, masked
    \plain 0, %rbx; \masked 8, %rbp; \plain 16, %r12; \plain 24, %r13; \plain 32, %r14; \plain 40, %r15
.endm
.macro store offset, register; mov \register, \offset(%rdi); .endm
.macro load offset, register; mov \offset(%rdi), \register; .endm
.macro store_masked offset, register
    mov \register, %rax; xor key(%rip), %rax; rol $ROTATION, %rax; store \offset, %rax
.endm
.macro load_masked offset, register
    load \offset, %rax; ror $ROTATION, %rax; xor key(%rip), %rax; mov %rax, \register
.endm

    .text
    .globl _setjmp, longjmp
    .type _setjmp, @function
    .type longjmp, @function
_setjmp:
    each_register store, store_masked
    lea 8(%rsp), %rdx
    store_masked 48, %rdx
    store_masked 56, (%rsp)
    xor %eax, %eax
    ret
longjmp:
    each_register load, load_masked
    load_masked 48, %rsp
    load_masked 56, %rdx
    mov %esi, %eax
    jmp *%rdx
key:
    .quad 0x9e3779b97f4a7c15
    .section .note.GNU-stack, "", %progbits

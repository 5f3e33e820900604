/* Functions that cannot be patched whole. */
    .text
    .globl tiny, with_data, shared_exit
    .balign 16
/* One byte, with the next function straight after it. */
    .type tiny, @function
tiny:
    .cfi_startproc
    ret
    .cfi_endproc
    .size tiny, . - tiny

/* Its `ret` is a jump's target and has no padding after it, so only its entry has room. */
    .type shared_exit, @function
shared_exit:
    .cfi_startproc
    mov $1, %eax
    test %edi, %edi
    jz 1f
    add %edi, %eax
    call tiny
1:  ret
    .cfi_endproc
    .size shared_exit, . - shared_exit

/* It jumps into the middle of what looks like one instruction. */
    .type with_data, @function
with_data:
    .cfi_startproc
    mov $7, %eax
    jmp 1f
    .byte 0x48, 0xb8
1:  ret
    .cfi_endproc
    .size with_data, . - with_data
    .section .note.GNU-stack, "", @progbits

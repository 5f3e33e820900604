/* The notes that each assembly file needs, even where it is empty. A linker drops a protection from the whole program
   if one object does not claim it: a stack that is not executable, x86-64's CET, or aarch64's BTI, PAC and GCS. */
#ifdef __x86_64__
#include <cet.h>
#elif defined(__ARM_FEATURE_BTI_DEFAULT)
    .section .note.gnu.property, "a"
    .p2align 3
    .long 4, 16, 5 /* The sizes of the name and the contents, and NT_GNU_PROPERTY_TYPE_0. */
    .asciz "GNU"
    .long 0xc0000000, 4, 7, 0 /* GNU_PROPERTY_AARCH64_FEATURE_1_AND, its size, all three features, and padding. */
#endif
    .section .note.GNU-stack, "", %progbits
    .text

// gcc's hooks change no register at all: in a thread's first call, in quick and slow calls, and around tail calls.
// Assembly fills every register, calls a function that touches none, and saves them all again.
// compilers: gcc musl-gcc
// cpus: x86-64
#include "scenario.h"
#include <cpuid.h>
#include <stdint.h>

/* x87, SSE, AVX and AVX-512 in XSAVE's standard form, of which each CPU has some. */
#define FEATURES "0xe7"
enum { X87_REGISTERS = 32, XSAVE_HEADER = 512, XSAVE_SIZE = 2688, INTEGERS = 15 };

struct registers {
    _Alignas(64) unsigned char vectors[XSAVE_SIZE];
    uint64_t integers[INTEGERS];
};

struct registers before, after;
void (*callee)(void);
volatile int spins;

void call_with_registers(void);
void untraced(void);
__asm__(".pushsection .text\n"
        ".macro each_integer operation\n"
        ".set place, 2688\n"
        ".irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "\\operation \\name\n"
        ".set place, place + 8\n"
        ".endr\n"
        ".endm\n"
        ".macro load name; mov before + place(%rip), %\\name; .endm\n"
        ".macro store name; mov %\\name, after + place(%rip); .endm\n"
        ".macro vectors instruction, area; mov $" FEATURES ", %eax; xor %edx, %edx; \\instruction \\area(%rip); .endm\n"
        "call_with_registers:\n"
        ".irp name, rbx, rbp, r12, r13, r14, r15, rax; push %\\name; .endr\n"
        "vectors xrstor, before\n"
        "each_integer load\n"
        "call *callee(%rip)\n"
        "each_integer store\n"
        "vectors xsave, after\n"
        ".irp name, rax, r15, r14, r13, r12, rbp, rbx; pop %\\name; .endr\n"
        "untraced: ret\n"
        ".popsection");

FN void quick(void) { __asm__ volatile(""); }
FN void slow(void) { __asm__ volatile("movl $300000, spins(%rip); 1: decl spins(%rip); jnz 1b"); }
FN void jump_to_quick(void) { quick(); }
FN void jump_to_slow(void) { slow(); }
FN void jump_to_untraced(void) { untraced(); }

/* Fills the SSE registers, and each later part of the area that this CPU has. */
UNTRACED static void fill(void) {
    __asm__ volatile("xsave %0" : "+m"(before.vectors) : "a"(0xe7), "d"(0));
    for (int i = X87_REGISTERS + 8 * 16; i < X87_REGISTERS + 24 * 16; i++) before.vectors[i] = rand();
    unsigned enabled = 0, size = 0, offset = 0, unused = 0;
    __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    before.vectors[XSAVE_HEADER] |= enabled & 0xe6;
    for (int part = 2; part < 8; part++) {
        __cpuid_count(13, part, size, offset, unused, unused);
        for (unsigned i = 0; enabled & 0xe4 & 1 << part && i < size; i++) before.vectors[offset + i] = rand();
    }
    for (int i = 0; i < INTEGERS; i++) before.integers[i] = rand() * 0x100000001ULL;
    after = before;
}

UNTRACED static void *print_changes(void *name) {
    for (int round = 0; round < 40; round++) {
        fill();
        call_with_registers();
        after.vectors[XSAVE_HEADER] = before.vectors[XSAVE_HEADER];
        for (size_t at = 0; at < XSAVE_SIZE + sizeof before.integers; at += 8) {
            if (memcmp((char *)&before + at, (char *)&after + at, 8)) printf("%s changes byte %zu\n", (char *)name, at);
        }
    }
    return NULL;
}

#define CHECK(function) (callee = function, pthread_create(&thread, NULL, print_changes, #function), pthread_join(thread, NULL))

int main(void) {
    pthread_t thread;
    CHECK(quick), CHECK(slow), CHECK(jump_to_quick), CHECK(jump_to_slow), CHECK(jump_to_untraced);
}

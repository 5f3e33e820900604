/* Runs a seccomp filter as the kernel would, to learn its verdict on a call without making the call. */
#include "base.h"

/* Classic BPF. An instruction's code is a class, with a mode or an operation. */
enum { LOAD, LOAD_INDEX, STORE, STORE_INDEX, COMPUTE, JUMP, RETURN, TRANSFER };
enum { IMMEDIATE = 0x00, ABSOLUTE = 0x20, SCRATCH = 0x60, LENGTH = 0x80 };
enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, OR, AND, SHIFT_LEFT, SHIFT_RIGHT, NEGATE, REMAINDER, EXCLUSIVE_OR };
enum { ALWAYS, IF_EQUAL, IF_GREATER, IF_NOT_LESS, IF_ANY_BIT };
enum { WITH_INDEX = 0x08, RETURN_ACCUMULATOR = 0x10, FROM_INDEX = 0x80 };

#define ACTION_BITS 0xffff0000U
#define ACTION_ALLOW 0x7fff0000U
#define ACTION_LOG 0x7ffc0000U

#ifdef __x86_64__
#define AUDIT_ARCH 0xc000003eU
#else
#define AUDIT_ARCH 0xc00000b7U
#endif

/* The 32-bit words of struct seccomp_data. Words 2 and 3 are the address of the calling instruction. */
enum { NUMBER_WORD, ARCH_WORD, FIRST_ARGUMENT_WORD = 4, DATA_WORDS = 16, SCRATCH_WORDS = 16 };

/* Returns false for a word that is not known. */
static bool load(struct coretrace_instruction step, long number, const long *arguments, const uint32_t *scratch,
                 uint32_t *value) {
    uint32_t word = step.constant / 4;
    switch (step.code & 0xe0) {
    case IMMEDIATE: *value = step.constant; return true;
    case SCRATCH: *value = scratch[step.constant % SCRATCH_WORDS]; return true;
    case LENGTH: *value = DATA_WORDS * 4; return true;
    case ABSOLUTE: break;
    default: return false;
    }
    if (word == NUMBER_WORD)
        *value = (uint32_t)number;
    else if (word == ARCH_WORD)
        *value = AUDIT_ARCH;
    else if (word < FIRST_ARGUMENT_WORD || word >= DATA_WORDS)
        return false;
    else
        *value = (uint32_t)((uint64_t)arguments[(word - FIRST_ARGUMENT_WORD) / 2] >> word % 2 * 32);
    return true;
}

/* Returns false where the kernel would end the filter with a kill. */
static bool compute(unsigned operation, uint32_t *value, uint32_t operand) {
    switch (operation) {
    case ADD: *value += operand; return true;
    case SUBTRACT: *value -= operand; return true;
    case MULTIPLY: *value *= operand; return true;
    case DIVIDE: *value /= operand ? operand : 1; return operand != 0;
    case OR: *value |= operand; return true;
    case AND: *value &= operand; return true;
    case SHIFT_LEFT: *value <<= operand % 32; return true;
    case SHIFT_RIGHT: *value >>= operand % 32; return true;
    case NEGATE: *value = -*value; return true;
    case EXCLUSIVE_OR: *value ^= operand; return true;
    default: return false;
    }
}

static uint32_t steps_skipped(struct coretrace_instruction step, uint32_t value, uint32_t operand) {
    switch (step.code >> 4) {
    case ALWAYS: return step.constant;
    case IF_EQUAL: return value == operand ? step.if_true : step.if_false;
    case IF_GREATER: return value > operand ? step.if_true : step.if_false;
    case IF_NOT_LESS: return value >= operand ? step.if_true : step.if_false;
    default: return value & operand ? step.if_true : step.if_false;
    }
}

/* A filter that reads something unknown, such as the calling instruction's address, counts as refusing the call. BPF's
   jumps only lead forwards, so the loop ends. */
bool coretrace_filter_allows(const struct coretrace_instruction *code, uint32_t length, long number,
                             const long *arguments) {
    uint32_t value = 0, index = 0, scratch[SCRATCH_WORDS] = {0};
    for (uint64_t at = 0; at < length; at++) {
        struct coretrace_instruction step = code[at];
        uint32_t operand = step.code & WITH_INDEX ? index : step.constant;
        bool goes_on = true;
        switch (step.code & 7) {
        case LOAD: goes_on = load(step, number, arguments, scratch, &value); break;
        case LOAD_INDEX: goes_on = load(step, number, arguments, scratch, &index); break;
        case STORE: scratch[step.constant % SCRATCH_WORDS] = value; break;
        case STORE_INDEX: scratch[step.constant % SCRATCH_WORDS] = index; break;
        case COMPUTE: goes_on = compute(step.code >> 4, &value, operand); break;
        case JUMP: at += steps_skipped(step, value, operand); break;
        case TRANSFER: value = index = step.code & FROM_INDEX ? index : value; break;
        default: {
            uint32_t action = (step.code & RETURN_ACCUMULATOR ? value : step.constant) & ACTION_BITS;
            return action == ACTION_ALLOW || action == ACTION_LOG;
        }
        }
        if (!goes_on) return false;
    }
    return false;
}

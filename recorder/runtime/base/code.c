/* Makes code writable for a moment. It stays executable, since other threads may be running it. */
#include "base.h"

#include <sys/mman.h>

#define FUTEX_WAKE_OP_PRIVATE 133
#define FUTEX_ADD_NOTHING (1 << 28)

/* Whether the range is still one mapping that cannot be written. A program that has made its own code writable would
   not expect to find it read-only again. Two calls that change nothing tell: mremap refuses a huge growth with EFAULT
   if the range is several mappings, and for lack of room if it is one. And futex refuses to add zero to a word that
   cannot be written. */
bool coretrace_is_code_as_loaded(uint64_t start, uint64_t size) {
    long growth = SYSTEM_CALL(SYS_mremap, start, size, 1ULL << 46, 0);
    bool is_one_mapping = growth == -ENOMEM || growth == -EAGAIN;
    uint32_t nobody_waits = 0;
    return is_one_mapping &&
           SYSTEM_CALL(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0, start, FUTEX_ADD_NOTHING) == -EFAULT;
}

bool coretrace_open_code(uint64_t start, uint64_t size, bool *may_be_open) {
    if (!MAY_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC) || !coretrace_is_code_as_loaded(start, size))
        return false;
    __atomic_store_n(may_be_open, true, __ATOMIC_SEQ_CST);
    return SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

void coretrace_close_code(uint64_t start, uint64_t size) {
    SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC);
}

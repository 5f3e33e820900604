/* Records: events of any type and length, which a reader that does not know the type can skip. */
#include "events.h"

/* Safe in a signal handler and inside a hook. Returns false, and writes nothing, if the thread is paused or the
   record would take more than half of its ring. */
IN_HOOK bool coretrace_write_record(struct coretrace_thread *thread, unsigned type, const void *bytes, size_t length, uint64_t ticks) {
    uint64_t size = (1 + (length + CORETRACE_PAYLOAD_BYTES - 1) / CORETRACE_PAYLOAD_BYTES) * CORETRACE_EVENT_SIZE;
    if (thread->is_paused || length > CORETRACE_MAX_RECORD_BYTES || size > thread->ring_size / 2) return false;
    coretrace_settle_jumps(thread);
    uint64_t at = coretrace_claim(&thread->written, size);
    coretrace_fill_slot(thread, at, coretrace_word_of(CORETRACE_RECORD, type, length), ticks);
    for (size_t start = 0; start < length; start += CORETRACE_PAYLOAD_BYTES) {
        uint64_t word = (uint64_t)CORETRACE_PAYLOAD << CORETRACE_KIND_SHIFT;
        for (size_t i = 0; i < CORETRACE_PAYLOAD_BYTES && start + i < length; i++) word |= (uint64_t)((const uint8_t *)bytes)[start + i] << 8 * i;
        at += CORETRACE_EVENT_SIZE;
        coretrace_fill_slot(thread, at, word, ticks);
    }
    return true;
}

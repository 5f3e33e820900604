/* What the program's calls of `mlockall` do: they lock its own memory, and none of the recorder's. */
#include "owner.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#ifndef MCL_ONFAULT
#define MCL_ONFAULT 4
#endif
#define LOCK_ON_FAULT 1

struct span {
    uintptr_t start;
    uintptr_t end;
};

typedef void span_visitor(struct span span, void *context);

static struct span span_of_block(const void *block, size_t size) {
    size_t guard = coretrace_whole_pages(1);
    return (struct span){(uintptr_t)block - guard, (uintptr_t)block + coretrace_whole_pages(size) + guard};
}

static void for_each_own_span(span_visitor *visit, void *context) {
    visit(span_of_block(coretrace_process, sizeof *coretrace_process), context);
    visit(span_of_block(coretrace_table, coretrace_table->header.size), context);
    const struct coretrace_block_header *history = (const void *)coretrace_process->history;
    if (history) visit(span_of_block(history, history->size), context);
    FOR_EACH_ENTRY(entry) {
        if (entry->block) visit(span_of_block(entry->block, coretrace_thread_size(entry->ring_size)), context);
    }
    for (const struct coretrace_signal_stack *stack = coretrace_signal_stacks;
         stack < coretrace_signal_stacks + MAX_SIGNAL_STACKS; stack++) {
        uintptr_t start = (uintptr_t)stack->start;
        if (start) visit((struct span){start - coretrace_whole_pages(1), start + stack->size}, context);
    }
}

static void unlock_span(struct span span, void *unused) {
    (void)unused;
    SYSTEM_CALL(SYS_munlock, span.start, span.end - span.start);
}

struct search {
    uintptr_t from;
    struct span found;
};

static void keep_if_next(struct span span, void *context) {
    struct search *search = context;
    if (span.end > search->from && span.start < search->found.start) search->found = span;
}

/* Visits the parts of a mapping that are the program's, since the kernel may have merged one of the recorder's mappings
   with a neighbour. */
static void visit_programs_part(struct span mapping, span_visitor *visit, void *context) {
    while (mapping.start < mapping.end) {
        struct search search = {mapping.start, {mapping.end, mapping.end}};
        for_each_own_span(keep_if_next, &search);
        if (search.found.start > mapping.start) visit((struct span){mapping.start, search.found.start}, context);
        mapping.start = search.found.end;
    }
}

/* Visits the program's memory as /proc/self/maps lists it, each line of which begins with "START-END ". Returns whether
   that file could be read. */
static bool for_each_programs_span(span_visitor *visit, void *context) {
    long file = coretrace_open("/proc/self/maps", O_RDONLY), length = 0;
    if (file < 0) return false;
    uintptr_t bounds[2] = {0, 0};
    size_t field = 0;
    char text[512] = {0};
    while ((length = SYSTEM_CALL(SYS_read, file, text, sizeof text)) > 0) {
        for (const char *at = text; at < text + length; at++) {
            if (*at == '\n') {
                bool is_kernels = (intptr_t)bounds[0] < 0;
                if (!is_kernels) visit_programs_part((struct span){bounds[0], bounds[1]}, visit, context);
                field = bounds[0] = bounds[1] = 0;
            } else if (*at == '-' || *at == ' ') {
                field++;
            } else if (field < 2) {
                bounds[field] = bounds[field] * 16 + (uintptr_t)(*at <= '9' ? *at - '0' : *at - 'a' + 10);
            }
        }
    }
    SYSTEM_CALL(SYS_close, file);
    return length == 0;
}

static void add_size(struct span span, void *total) { *(uint64_t *)total += span.end - span.start; }

/* Like mlockall, it passes over pages that cannot be brought in. */
static void lock_span(struct span span, void *flags) {
    if (*(int *)flags & MCL_ONFAULT)
        SYSTEM_CALL(SYS_mlock2, span.start, span.end - span.start, LOCK_ON_FAULT);
    else
        SYSTEM_CALL(SYS_mlock, span.start, span.end - span.start);
}

/* mlockall fails if all mappings together exceed the limit, the recorder's included. Where the program's own would have
   fitted, this locks them one by one. */
static bool lock_programs_memory(int flags) {
    uint64_t total = 0;
    if (!MAY_CALL(flags & MCL_ONFAULT ? SYS_mlock2 : SYS_mlock)) return false;
    if (!for_each_programs_span(add_size, &total) || total > coretrace_limit(RLIMIT_MEMLOCK, 0)) return false;
    if (flags & MCL_FUTURE && SYSTEM_CALL(SYS_mlockall, flags & ~MCL_CURRENT) < 0) return false;
    return for_each_programs_span(lock_span, &flags);
}

/* mlockall has brought in every page of the signal stacks, so this gives back those of the calling thread's. Other
   threads' signal stacks may be in use at this moment, and are left alone. */
static void empty_own_signal_stack(const struct coretrace_entry *own) {
    const struct coretrace_signal_stack *stack = own ? own->signal_stack : NULL;
    if (stack && (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack->start >= stack->size)
        SYSTEM_CALL(SYS_madvise, stack->start, stack->size, MADV_DONTNEED);
}

int coretrace_lock_memory(int flags, int (*real)(int)) {
    int before = errno, result = real(flags);
    if (!(flags & MCL_CURRENT) || (result != 0 && errno != ENOMEM)) return result;
    const struct coretrace_entry *own = coretrace_own_entry();
    uint64_t saved;
    coretrace_lock_process(&saved);
    if (result == 0) {
        for_each_own_span(unlock_span, NULL);
        empty_own_signal_stack(own);
    } else if (lock_programs_memory(flags)) {
        result = 0;
    }
    coretrace_unlock(&saved);
    errno = result == 0 ? before : ENOMEM;
    return result;
}

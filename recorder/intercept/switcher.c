/* Switches this module's functions off and on for the budget.

   Each hook call changes by its first byte into an instruction of the same length that does nothing, so a thread that
   runs it meanwhile gets one or the other whole. The rest still leads to the hook, which is how it is found again. */
#include "intercept.h"

#include <sys/auxv.h>

static struct coretrace_switcher switcher;

#ifdef __x86_64__
static const struct opcodes {
    uint8_t on, off;
} direct_call = {0xe8, 0xa9},     /* call rel32, and test $imm32, %eax */
    direct_jump = {0xe9, 0xc3},   /* jmp rel32, and ret */
    indirect_call = {0xff, 0x85}; /* call *rel32(%rip), and test %edx, rel32(%rip) */
#define THROUGH_RIP 0x15
static const bool may_begin_site[256] = {
    [0xe8] = true, [0xa9] = true, [0xe9] = true, [0xc3] = true, [THROUGH_RIP] = true};

/* The start of .eh_frame_hdr, as linkers write it. Its offsets count from itself. */
#define SORTED_OFFSETS 0x3b031b01
static const struct frame_index {
    uint32_t format;
    int32_t frames;
    uint32_t count;
    struct {
        int32_t code, frame;
    } entries[];
} *frame_index;

/* The module's RELRO segment, which holds the GOT slots that indirect calls of hooks go through. */
static uint64_t table_start, table_size;

static bool begin(struct coretrace_switcher *own) {
    return coretrace_open_code(own->start, own->end_address - own->start, &own->may_be_open);
}

static void end(struct coretrace_switcher *own) { coretrace_close_code(own->start, own->end_address - own->start); }

/* Where the next function starts, or the next cold part of one, which has exit hooks and no entry hook. */
static uint64_t limit_of(uint64_t address) {
    uint32_t low = 0, high = frame_index ? frame_index->count : 0, count = high;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if ((uintptr_t)frame_index + frame_index->entries[middle].code < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low == count
               ? switcher.end_address
               : coretrace_least((uintptr_t)frame_index + frame_index->entries[low].code, switcher.end_address);
}

/* A call of a hook that ends at `after`, and the byte that switches it. */
struct site {
    volatile uint8_t *opcode;
    uint8_t on, off;
    bool is_entry;
};

/* The code is searched, not decoded: four bytes after an opcode that lead exactly to a hook are a call of it. */
static inline struct site site_before(uint8_t *after) {
    struct opcodes bytes = direct_call;
    uint8_t *opcode = after - 5;
    int32_t distance = 0;
    __builtin_memcpy(&distance, after - sizeof distance, sizeof distance);
    uintptr_t target = (uintptr_t)after + distance;
    if (*opcode == THROUGH_RIP && target % 8 == 0 && target - table_start < table_size) {
        target = *(const uintptr_t *)target;
        bytes = indirect_call;
        opcode--;
    } else if (*opcode == direct_jump.on || *opcode == direct_jump.off) {
        bytes = direct_jump;
    }
    bool is_site = coretrace_is_hook(target) && (*opcode == bytes.on || *opcode == bytes.off);
    return (struct site){is_site ? opcode : NULL, bytes.on, bytes.off, coretrace_is_entry_hook(target)};
}

/* A function's events have the address that its entry hook returns to. Its exit hooks follow. */
static bool set(struct coretrace_switcher *own, uint64_t address, bool is_on) {
    if (address < own->start + 6) return false;
    struct site site = site_before((uint8_t *)address);
    if (!site.opcode || !site.is_entry) return false;
    *site.opcode = is_on ? site.on : site.off;
    for (uint64_t after = address + 5, limit = limit_of(address); after <= limit; after++) {
        if (!may_begin_site[((const uint8_t *)after)[-5]]) continue;
        site = site_before((uint8_t *)after);
        if (site.opcode && site.is_entry) break;
        if (site.opcode) *site.opcode = is_on ? site.on : site.off;
    }
    return true;
}

static void note_segment(const Elf64_Phdr *segment, uint64_t start) {
    if (segment->p_type == PT_GNU_EH_FRAME && *(const uint32_t *)start == SORTED_OFFSETS)
        frame_index = (const void *)start;
    if (segment->p_type == PT_GNU_RELRO) table_start = start, table_size = segment->p_filesz & ~7ULL;
}
#else
/* The code stays as it is, and the entry hook of a function that is off returns at once. */
static bool begin(struct coretrace_switcher *own) { return (void)own, false; }
static bool set(struct coretrace_switcher *own, uint64_t address, bool is_on) {
    return (void)own, (void)address, is_on;
}
static void end(struct coretrace_switcher *own) { (void)own; }
static void note_segment(const Elf64_Phdr *segment, uint64_t start) { (void)segment, (void)start; }
#endif

static int describe_if_own(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!coretrace_is_own_module(module)) return 0;
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        uint64_t start = module->dlpi_addr + segment->p_vaddr;
        note_segment(segment, start);
        if (segment->p_type != PT_LOAD || (uintptr_t)describe_if_own - start >= segment->p_memsz) continue;
        switcher = (struct coretrace_switcher){.begin = begin,
                                               .set = set,
                                               .end = end,
                                               .start = start & ~(getauxval(AT_PAGESZ) - 1),
                                               .end_address = start + segment->p_memsz};
    }
    return 1;
}

void coretrace_start_switcher(void) {
    if (coretrace_budget && dl_iterate_phdr(describe_if_own, NULL) && switcher.start) coretrace_add_switcher(&switcher);
}

void coretrace_stop_switcher(void) {
    if (switcher.start) coretrace_remove_switcher(&switcher);
}

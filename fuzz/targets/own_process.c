/* The recorder's parsers of its own process: a loaded module's notes, and the files of /proc. Most are static
   functions, so their files are included whole. The first byte picks the parser. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "../../recorder/runtime/owner/locked.c"

#include "../../recorder/runtime/owner/perf.c"
#include "../../recorder/runtime/owner/shares.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include "../../recorder/runtime/module/module.h"

#include <stdlib.h>

/* These stand in for base/system.c. Every file that the recorder opens holds the input. */
static const uint8_t *unread;
static size_t unread_size;

static size_t read_input(void *into, size_t room) {
    size_t size = coretrace_least(room, unread_size);
    memcpy(into, unread, size);
    unread += size;
    unread_size -= size;
    return size;
}

long coretrace_open(const char *path, int flags) { return (void)path, (void)flags, 0; }

long coretrace_call(long number, const long *arguments) { return number == SYS_read ? (long)read_input((void *)arguments[1], (size_t)arguments[2]) : 0; }

size_t coretrace_read_file(const char *path, char *text, size_t room) {
    (void)path;
    size_t length = read_input(text, room - 1);
    text[length] = 0;
    return length;
}

/* The loader has checked a module's PT_LOAD, so that one is true. It ignores PT_NOTE, so the input gives two of those. */
static void notes(void) {
    Elf64_Phdr segments[3] = {0};
    read_input(segments + 1, 2 * sizeof *segments);
    segments[1].p_type = segments[2].p_type = PT_NOTE;
    size_t image_size = unread_size, size = 0;
    if (!image_size) return;
    char *image = malloc(image_size);
    read_input(image, image_size);
    segments[0] = (Elf64_Phdr){.p_type = PT_LOAD, .p_flags = PF_R, .p_filesz = image_size, .p_memsz = image_size};
    struct dl_phdr_info module = {.dlpi_addr = (uintptr_t)image, .dlpi_phdr = segments, .dlpi_phnum = 3};
    const char *found = coretrace_find_note(&module, "GNU", NT_GNU_BUILD_ID, &size);
    if (found && (found < image || size > image_size || (size_t)(found - image) > image_size - size)) abort();
    free(image);
}

/* A span that is given out as the program's must not be empty, nor touch the recorder's registry. */
static void check_span(struct span span, void *unused) {
    (void)unused;
    uintptr_t registry = (uintptr_t)coretrace_process;
    if (span.start >= span.end || (span.start <= registry && registry < span.end)) abort();
}

struct coretrace_table *coretrace_table = &(struct coretrace_table){.header.size = sizeof(struct coretrace_table)};
struct coretrace_signal_stack coretrace_signal_stacks[MAX_SIGNAL_STACKS];

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static struct coretrace_process process;
    if (size == 0) return 0;
    coretrace_process = &process;
    coretrace_settings.uses_perf = true;
    unread = bytes + 1;
    unread_size = size - 1;
    switch (bytes[0] % 4) {
    case 0: notes(); break;
    case 1: for_each_programs_span(check_span, NULL); break;
    case 2: coretrace_read_time_namespace(); break;
    default: coretrace_read_system_limits(NULL);
    }
    return 0;
}

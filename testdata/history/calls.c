/* Library calls that fail or take memory away, with and without a bearing on the crash. */
#include "cases.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

static FILE *volatile journal;
static char *volatile pages, *volatile no_text;
static int file;

FN static void open_journal(void) { journal = fopen("missing/journal.log", "a"); WORK(); }
FN static void append(void) { fprintf(journal, "%d\n", sink); WORK(); }
FN static void stream(void) { in_thread("setup", open_journal); churn(100); append(); WORK(); }

FN static void warned_only(void) {
    DIR *spool = opendir("missing/spool");
    if (!spool) WORK(), puts("no spool");
    kept = readdir(spool);
}

FN static void variable(void) { sink = strlen(getenv("NO_SUCH_HOME")); }

FN static void memory(void) {
    volatile size_t size = (size_t)1 << 60;
    volatile char *table = malloc(size);
    table[16] = 1;
}

FN static void map_table(void) {
    pages = mmap(NULL, 8192, PROT_READ, MAP_SHARED, open("missing/table.bin", O_RDONLY), 0);
    if (!pages) exit(1);
}
FN static int byte_at(const char *start, long offset) { return start[offset]; }
FN static void mapping(void) { map_table(); sink = byte_at(pages, 100); }

FN static void symbol(void) {
    void (*hook)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "no_such_hook");
    hook();
    WORK();
}

FN static void map_segment(void) {
    file = open("segment.dat", O_RDWR | O_CREAT | O_TRUNC, 0600);
    sink = ftruncate(file, 1 << 18);
    pages = mmap(NULL, 1 << 18, PROT_READ, MAP_SHARED, file, 0);
}
FN static void release_segment(void) { munmap(pages, 1 << 18); WORK(); }
FN static void unmapped(void) { map_segment(); in_thread("cleaner", release_segment); sink = byte_at(pages, 70000); }

FN static void trim(void) { sink = ftruncate(file, 100); }
FN static void trim_other(void) { sink = ftruncate(open("other.dat", O_RDWR | O_CREAT, 0600), 0); }
FN static void truncated(void) { map_segment(); trim(); trim_other(); sink = byte_at(pages, 70000); }

FN static void rewrite(void) { kept = fopen("segment.dat", "w"); }
FN static void reopened(void) { map_segment(); rewrite(); sink = byte_at(pages, 70000); }

FN static void unmapped_after_reuse_of_number(void) {
    close(open("/dev/null", O_RDONLY));
    pages = mmap(NULL, 1 << 18, PROT_READ, MAP_PRIVATE, fileno(fopen("program", "r")), 0);
    release_segment();
    sink = byte_at(pages, 70000);
}

FN static int line_length(const char *start) { int length = 0; while (((const volatile char *)start)[length] != '\n') length++; return length; }
FN static void ran_into_hole(void) {
    char *both = mmap(NULL, 1 << 19, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages = both + (1 << 18);
    release_segment();
    sink = line_length(both);
}

FN static const char *line_start(const volatile char *end) { while (*end != '\n') end--; return (const char *)end; }
FN static void ran_back_into_hole(void) {
    pages = mmap(NULL, 1 << 19, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    release_segment();
    kept = (void *)line_start(pages + (1 << 18) + 500);
}

struct files { FILE *overrides, *log; };
FN static void open_files(struct files *files, const char *log, const char *overrides) {
    files->log = fopen(log, "w");
    files->overrides = fopen(overrides, "r");
    WORK();
}
FN static void log_line(struct files *files) { fprintf(files->log, "%d\n", sink); kept = files; }
FN static void stream_in_field(void) { open_files(kept = malloc(16), "missing/app.log", "/dev/null"); log_line(kept); }
FN static void other_field(void) {
    open_files(kept = malloc(16), "/dev/null", "missing/overrides.conf");
    ((struct files *)kept)->log = NULL;
    log_line(kept);
}

static void *plugin;
FN static void unload(void) { dlclose(plugin); WORK(); }
FN static void unloaded(void) {
    plugin = dlopen("./codec.so", RTLD_NOW);
    int (*decode)(void) = (int (*)(void))dlsym(plugin, "decode");
    unload();
    sink = decode();
}

/* The rest owe nothing to the calls before them. */

FN static void load_extras(void) { FILE *extras = fopen("missing/extras.conf", "r"); if (extras) fclose(extras); WORK(); }
FN static void handled(void) { load_extras(); append(); WORK(); }

static const char *volatile editor;
FN static void unrelated_variable(void) { editor = getenv("NO_SUCH_EDITOR"); sink = strlen(no_text); }
FN static void unrelated_stream(void) { open_journal(); sink = byte_at(no_text, 8); }
FN static void unrelated_mapping(void) { map_table(); sink = byte_at(no_text, 100); }

FN static void truncated_by_another_process(void) {
    map_segment();
    trim_other();
    sink = system(": >segment.dat");
    sink = byte_at(pages, 70000);
}

FN static void only_grown(void) {
    file = open("growing.dat", O_RDWR | O_CREAT, 0600);
    pages = mmap(NULL, 1 << 18, PROT_READ, MAP_SHARED, file, 0);
    trim();
    sink = ftruncate(file, 8192);
    sink = byte_at(pages, 70000);
}

FILE *optional, *never_opened;
FN static void open_optional(void) { optional = fopen("missing/optional.conf", "r"); WORK(); }
FN static void other_stream(void) { open_optional(); fprintf(never_opened, "%d\n", sink); WORK(); }

MAIN(CASE(stream), CASE(warned_only), CASE(variable), CASE(memory), CASE(mapping), CASE(symbol), CASE(unmapped), CASE(truncated),
     CASE(reopened), CASE(unloaded), CASE(handled), CASE(unrelated_variable), CASE(unrelated_stream), CASE(unrelated_mapping),
     CASE(truncated_by_another_process), CASE(unmapped_after_reuse_of_number), CASE(ran_into_hole), CASE(only_grown), CASE(other_stream),
     CASE(ran_back_into_hole), CASE(stream_in_field), CASE(other_field))

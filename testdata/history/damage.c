/* Overflows, writes to freed blocks and releases of what is no block. The crash comes later, in other code. */
#include "cases.h"

struct sensor {
    long *limit;
    long id;
};
struct request {
    long users, id, bytes;
};
struct line {
    char *text;
};

static long limit = 7;
static char scratch[64];
static const char *volatile input = "a-rather-long-user-name-that-goes-on@example.org";
static volatile int one = 1;

FN static char *new_name(size_t size) { char *name = malloc(size); WORK(); return name; }
FN static long *new_samples(int count) { long *samples = malloc(count * sizeof *samples); WORK(); return samples; }
FN static void *new_other(size_t size) { void *other = calloc(1, size); WORK(); return other; }
FN static void set_name(char *to) { strcpy(to, input); WORK(); }
FN static void fill(long *samples, int last) { for (int i = 0; i <= last; i++) samples[i] = 1000 + i; }
FN static void release(void *block) { free(block); WORK(); }
FN static void take(size_t size) { kept = malloc(size); WORK(); }

FN static void text_into_used(void) { char *name = new_name(24), *token = new_other(40); set_name(name); churn(20); release(token); }
FN static void text_into_top(void) { churn(1); set_name(new_name(24)); take(5000); }
FN static void in_threads_arena(void) { in_thread("worker", text_into_used); }

FN static void text_into_unsorted(void) {
    char *name = new_name(24), *large = new_other(2000);
    kept = new_other(24);
    release(large);
    set_name(name);
    take(3000);
}

FN static void text_into_cached(void) {
    char *name = new_name(24), *first = new_other(40), *second = new_other(40);
    release(second);
    release(first);
    set_name(name);
    take(40);
    release(kept);
}

FN static void one_byte(void) { char *name = new_name(24), *next = new_other(24); strcpy(name, input + 24); release(next); }

/* The size that is left is a possible one, and leads into the middle of a block. */
FN static void plausible_size(void) {
    char *name = new_name(24), *next = new_other(2000);
    kept = new_other(4000), kept = name;
    memset(name, 'x', 24 * one);
    name[23 + one] = '1';
    release(next);
}

FN static void numbers_into_used(void) { long *samples = new_samples(7), *next = new_other(40); fill(samples, 7); release(next); }

FN static long report(struct sensor *sensor) { return *sensor->limit + sensor->id; }
FN static void into_a_pointer(void) {
    long *samples = new_samples(7);
    struct sensor *sensor = new_other(sizeof *sensor);
    sensor->limit = &limit;
    fill(samples, 8);
    sink = report(sensor);
}

FN static void underflow(void) { kept = new_name(24); long *counts = new_other(64); counts[-one] += 8; release(counts); }

FN static struct request *new_request(void) { struct request *request = malloc(sizeof *request); WORK(); return request; }
FN static void cancel(struct request *request) { free(kept = request); WORK(); }
FN static void leave(volatile struct request *request) { request->users--; }
FN static void cached_link(void) {
    struct request *request = new_request();
    release(new_other(sizeof *request));
    cancel(request);
    leave(request);
    take(sizeof *request);
    take(sizeof *request);
}

FN static void fast_link(void) {
    struct request *request = new_request();
    void *others[8];
    for (int i = 0; i < 8; i++) others[i] = new_other(sizeof *request);
    for (int i = 0; i < 8; i++) release(others[i]);
    cancel(request);
    leave(request);
    for (int i = 0; i < 9; i++) take(sizeof *request);
}

/* `free` has marked a sound block as free when it comes upon the damage: in the unsorted bin, or in a fast one. */
FN static void unsorted_at_release(void) {
    char *stale = new_other(2000), *apart = new_other(24), *sound = new_other(3000);
    kept = apart, kept = new_other(24);
    release(stale);
    ((char *volatile *)stale)[1] = scratch;
    release(sound);
}
FN static void fast_bin_at_release(void) {
    char *small[8];
    for (int i = 0; i < 8; i++) small[i] = new_other(24);
    kept = new_other(24);
    char *sound = new_other(100000);
    kept = new_other(24);
    for (int i = 0; i < 8; i++) release(small[i]);
    ((volatile long *)small[7])[-one] = 0x41;
    release(sound);
}
FN static void twice(void) { char *name = new_name(2000); kept = new_other(24); release(name); release(name); }

FN static void drop_line(struct line *line) { free(line->text); WORK(); }
FN static void drop_by_jump(struct line *line) { free(line->text); }
FN static struct line *line_of(char *text) { struct line *line = malloc(sizeof *line); line->text = text; return line; }
FN static void inside(void) { drop_line(line_of(strdup(input) + 3)); WORK(); }
FN static void inside_by_jump(void) { drop_by_jump(line_of(strdup(input) + 3)); WORK(); }
FN static void literal(void) { drop_line(line_of((char *)input)); WORK(); }
FN static void global(void) { drop_line(line_of(scratch)); WORK(); }
FN static void local(void) { char buffer[64] = ""; drop_line(line_of(buffer)); WORK(); }

/* A bad pointer in a sound heap with every kind of free chunk. */
FN static void sound(void) {
    void *blocks[400];
    for (int i = 0; i < 400; i++) blocks[i] = i % 7 ? malloc(8 + i % 40 * (i % 3 ? 4 : 90)) : aligned_alloc(256, 512);
    for (int i = 0; i < 400; i++) if (i % 5) free(blocks[i]);
    struct sensor *sensor = new_other(sizeof *sensor);
    sensor->limit = (long *)nowhere;
    sink = report(sensor);
}
FN static void sound_arena(void) { in_thread("worker", sound); }

MAIN(CASE(text_into_used), CASE(text_into_top), CASE(in_threads_arena), CASE(text_into_unsorted), CASE(text_into_cached),
     CASE(one_byte), CASE(plausible_size), CASE(numbers_into_used), CASE(into_a_pointer), CASE(underflow),
     CASE(cached_link), CASE(fast_link), CASE(inside), CASE(inside_by_jump), CASE(literal), CASE(global), CASE(local),
     CASE(unsorted_at_release), CASE(fast_bin_at_release), CASE(twice), CASE(sound), CASE(sound_arena))

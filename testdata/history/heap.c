/* Misuses of freed blocks, and crashes that only look like them. */
#include "cases.h"
#include <dlfcn.h>

struct price { long cents; };
struct item {
    struct item *next;
    struct price *price;
    char label[24];
    struct price *discount;
};
static struct price price = {5};
static struct item *volatile item, *volatile others[3];
static char *volatile text;

FN static struct item *stock_item(void) {
    struct item *made = calloc(1, sizeof *made);
    made->price = made->discount = &price;
    return made;
}
FN static void sell_out(void) { free(item); WORK(); }
FN static void recall(int index) { free(others[index]); WORK(); }
FN static void write_off(void) { free(item); WORK(); }
FN static long cents_of(struct item *of) { return of->price->cents + of->label[0]; }
FN static long next_cents(struct item *of) { return of->next->price->cents + of->label[0]; }
FN static long discount_of(struct item *of) { return of->discount->cents + of->label[0]; }

FN static void close_shop(void) { recall(0); sell_out(); recall(1); recall(2); WORK(); }

FN static void other_thread(void) {
    for (int i = 0; i < 3; i++) others[i] = stock_item();
    item = stock_item();
    in_thread("closer", close_shop);
    churn(100);
    sink = cents_of(item);
}

FN static void long_ago(void) {
    static void *volatile blocks[10000];
    item = stock_item();
    sell_out();
    for (int i = 0; i < 10000; i++) blocks[i] = malloc(200);
    for (int i = 0; i < 10000; i++) free(blocks[i]);
    sink = cents_of(item);
}

FN static void allocation_forgotten(void) {
    item = stock_item();
    churn(30000);
    sell_out();
    sink = cents_of(item);
}

FN static void retire(void) { item->discount = NULL; sell_out(); WORK(); }
FN static void cleared_field(void) { item = stock_item(); retire(); sink = discount_of(item); }

FN static void drop_last(void) { free(item); }
FN static void tail_call(void) { item = stock_item(); drop_last(); sink = cents_of(item); }

/* The linker gives a function whose address is taken another kind of stub. */
#ifdef TAKES_ADDRESS
void (*volatile disposer)(void *);
FN void choose_disposer(void) { disposer = free; }
#endif

FN static void grow(void) { kept = realloc(item, 4000); WORK(); }
FN static void moved(void) { item = stock_item(); others[0] = stock_item(); grow(); sink = cents_of(item); }

FN static void load_atlas(void) { text = malloc(40 << 20); }
FN static void drop_atlas(void) { free(text); WORK(); }
FN static void paint(char *atlas) { atlas[30 << 20] = 1; }
FN static void large(void) { load_atlas(); drop_atlas(); paint(text); WORK(); }

FN static void note_address(void) { text = strdup("12 Long Acre, Covent Garden, London WC2E 9LH"); }
FN static void reused(void) { item = stock_item(); sell_out(); note_address(); churn(10); sink = cents_of(item); }

struct sample { double values[7]; };
FN static void measure(void) {
    struct sample *sample = kept = malloc(sizeof *sample);
    for (int i = 0; i < 7; i++) sample->values[i] = 1.5;
}
FN static void reused_by_struct(void) { item = stock_item(); sell_out(); measure(); sink = cents_of(item); }

FN static void twice(void) { item = stock_item(); sell_out(); churn(10000); write_off(); WORK(); }
FN static void twice_in_a_row(void) { item = stock_item(); sell_out(); sell_out(); WORK(); }

FN static void twice_by_jump(void) { item = stock_item(); sell_out(); drop_last(); WORK(); }

FN static void twice_merged(void) {
    others[0] = malloc(5000), item = malloc(5000), kept = malloc(5000);
    sell_out();
    write_off();
    WORK();
}

static FILE *volatile stream;
FN static void close_log(void) { fclose(stream); WORK(); }
FN static void closed_twice(void) { stream = fopen("/dev/null", "w"); close_log(); fclose(stream); WORK(); }

FN static void discard_note(void) { free(text); WORK(); }
FN static void twice_after_reuse(void) { item = stock_item(); sell_out(); note_address(); sell_out(); discard_note(); WORK(); }

/* The stale pointer dates from the second of three blocks. The first was freed by sell_out too, and is innocent. */
FN static void twice_after_two_reuses(void) {
    item = stock_item();
    sell_out();
    measure();
    item = kept;
    write_off();
    note_address();
    sell_out();
    discard_note();
    WORK();
}

/* discard_note frees its own block once. The fault is write_off's, whose pointer is stale. */
FN static void twice_by_a_third(void) { item = stock_item(); sell_out(); note_address(); write_off(); discard_note(); WORK(); }

/* Every block is freed by the same function, so that function says nothing of which block the stale pointer is to. */
FN static void give_back(void *block) { free(block); WORK(); }
FN static void return_item(void) { give_back(item); WORK(); }
FN static void return_sample(void) { give_back(kept); WORK(); }
FN static void twice_through_a_wrapper(void) {
    item = stock_item();
    return_item();
    measure();
    return_sample();
    note_address();
    give_back(item);
    discard_note();
    WORK();
}

FN static long tcache_lookup(struct item *of) { return of->price->cents + of->label[1]; }
FN static void named_like_the_allocator(void) { item = stock_item(); sell_out(); sink = tcache_lookup(item); }

struct job_sheet { long id[4]; struct price *price; char notes[2960]; };
FN static long price_on(struct job_sheet *sheet) { return sheet->price->cents + sheet->id[0]; }

/* glibc trims the heap of a thread's arena without unmapping it, so the top chunk ends before the mapping does. */
FN static void use_trimmed_arena(void) {
    for (int i = 0; i < 3; i++) others[i] = malloc(100000);
    for (int i = 3; i--;) recall(i);
    item = calloc(1, sizeof(struct job_sheet));
    sell_out();
    sink = price_on((struct job_sheet *)item);
}
FN static void trimmed_arena(void) { in_thread("worker", use_trimmed_arena); }

/* The last free block of each size has the same link, so churn's block holds the bad pointer too. */
struct node { struct node *next; long id; };
static struct node *volatile nodes;
FN static void add_node(long id) { struct node *made = malloc(sizeof *made); *made = (struct node){nodes, id}; nodes = made; }
FN static void expire_node(void) { free(nodes->next->next); WORK(); }
FN static long sum_nodes(void) { long sum = 0; for (struct node *at = nodes; at; at = at->next) sum += at->id; return sum; }
FN static void equal_links(void) { for (int i = 0; i < 5; i++) add_node(i); expire_node(); churn(10); sink = sum_nodes(); }

FN static void borrow(size_t size) { free(kept = malloc(size)); WORK(); }
FN static void temporary_of_other_size(void) { item = stock_item(); sell_out(); borrow(50); sink = cents_of(item); }
FN static void temporary_of_same_size(void) { item = stock_item(); sell_out(); borrow(48); sink = cents_of(item); }

#define TEN_TIMES(statement) statement statement statement statement statement statement statement statement statement statement
FN static void borrow_often(void) { TEN_TIMES(free(kept = malloc(50));) WORK(); }
FN static void unrolled_temporaries(void) { item = stock_item(); sell_out(); borrow_often(); sink = cents_of(item); }

/* The rest are innocent of using freed memory. */

enum { ROWS = 256, ROW_SIZE = 8192 };
FN static long sum_rows(const char *row, long stride) {
    long sum = 0;
    for (volatile int y = 0; y <= ROWS + 1; y++, row += stride) sum += *row;
    return sum;
}
FN static void walked_back(void) {
    char *image = calloc(ROWS, ROW_SIZE);
    text = calloc(ROWS, ROW_SIZE);
    drop_atlas();
    sink = sum_rows(image + (ROWS - 1) * ROW_SIZE, -ROW_SIZE);
}
FN static void walked_on(void) {
    text = calloc(ROWS, ROW_SIZE);
    char *image = calloc(ROWS, ROW_SIZE);
    drop_atlas();
    sink = sum_rows(image, ROW_SIZE);
}

FN static long cents_at(struct price **table, long index) { struct price *each = table[index]; return each->cents + table[0]->cents; }
FN static void index_into_next_block(void) {
    struct price **table = calloc(6, sizeof *table);
    item = stock_item(), table[0] = &price;
    sell_out();
    sink = cents_at(table, (struct price **)item - table);
}

struct message { long id, flags, tries, length; struct price *price, *tax; char body[]; };
FN static long price_of(struct message *of) { return of->price->cents + of->length; }
FN static void flexible_member(void) {
    item = stock_item();
    sell_out();
    struct message *message = kept = malloc(sizeof *message + 8);
    message->price = (struct price *)0x1234567;
    sink = price_of(message);
}

static volatile int is_copied, is_freed;
FN static void reap(void) { while (!is_copied) sched_yield(); sell_out(); is_freed = 1; }
FN static long spin_and_read(volatile struct item *of) {
    struct price *discount = of->discount;
    is_copied = 1;
    while (!is_freed) {}
    return discount->cents;
}
FN static void freed_during_a_loop(void) {
    item = stock_item(), item->discount = NULL;
    start_job("reaper", reap, 1);
    sink = spin_and_read(item);
}

FN static void handed_out_unseen(void) {
    void *(*allocate)(size_t) = (void *(*)(size_t))dlsym(RTLD_DEFAULT, "malloc");
    item = stock_item();
    sell_out();
    item = memset(allocate(sizeof *item), 0, sizeof *item);
    sink = cents_of(item);
}

FN static void handed_out_by_libc(void) {
    item = stock_item();
    sell_out();
    item = memset(strdup("12 Long Acre, Covent Garden, London WC2E 9LH"), 0, 40);
    sink = cents_of(item);
}

FN static long drop_and_go_on(struct item *first) {
    struct price *discount = first->discount;
    free(first);
    return discount->cents + (long)first;
}
FN static void read_before_free(void) { item = stock_item(); item->discount = NULL; sink = drop_and_go_on(item); }

FN static void overrun_in_recycled_block(void) {
    note_address();
    free(text);
    item = malloc(sizeof *item);
    item->next = item, item->price = &price;
    text = item->label;
    strcpy(text, "a label that is much too long..");
    sink = discount_of(item);
}

/* Too large for a thread's cache, and kept from the heap's top by a neighbour, so the freed block goes into a bin. */
static long *volatile counts;
FN static void load_counts(void) { counts = malloc(4000); kept = malloc(4000); }
FN static void drop_counts(void) { free(counts); WORK(); }
FN static void counted_after_free(void) { load_counts(); drop_counts(); counts[0]--; kept = malloc(4000); }
FN static void cleared_after_free(void) { load_counts(); drop_counts(); counts[0] = counts[1] = 0; kept = malloc(4000); }
FN static void overrun_into_free_block(void) {
    text = malloc(4000);
    load_counts();
    drop_counts();
    memset(text, 'x', 4040 + sink % 2);
    kept = malloc(4000);
}

FN static void stride_over_the_header(void) {
    volatile long *table = kept = malloc(4000);
    load_counts();
    drop_counts();
    table[counts - table] = 1;
    kept = malloc(4000);
}

FN static void overrun_beside_free_block(void) {
    load_counts();
    long *innocent = counts;
    text = malloc(4000);
    load_counts();
    free(innocent);
    drop_counts();
    memset(text, 'x', 4040 + sink % 2);
    kept = malloc(4000);
}

FN static void uninitialised(void) { note_address(); free(text); item = malloc(sizeof *item); sink = discount_of(item); }

FN static void bad_first_free(void) { item = stock_item(); item = (struct item *)item->label; write_off(); WORK(); }

FN static void stale_bystander(void) { others[0] = stock_item(); item = stock_item(); recall(0); sink = next_cents(item); }

FN static int entry_at(const int *table, long index) { return table[index] + sink; }
FN static void wild_index(void) {
    load_atlas();
    int *table = calloc(1, 1 << 20);
    long index = (int *)(text + (1 << 20)) - table;
    drop_atlas();
    sink = entry_at(table, index);
}

FN static long wait_and_read(struct price *discount) { in_thread("closer", sell_out); return discount->cents + sink; }
FN static void freed_after_the_load(void) { item = stock_item(); item->discount = NULL; sink = wait_and_read(item->discount); }

FN static long drop_and_read(struct price *discount) { drop_last(); return discount->cents + sink; }
FN static void null_after_a_free(void) { item = stock_item(); sink = drop_and_read((struct price *)nowhere); }

MAIN(CASE(other_thread), CASE(long_ago), CASE(allocation_forgotten), CASE(cleared_field), CASE(tail_call), CASE(moved),
     CASE(large), CASE(reused), CASE(reused_by_struct), CASE(twice), CASE(twice_in_a_row), CASE(twice_by_jump),
     CASE(twice_merged), CASE(closed_twice),
     CASE(handed_out_unseen), CASE(handed_out_by_libc), CASE(read_before_free), CASE(overrun_in_recycled_block),
     CASE(uninitialised), CASE(bad_first_free), CASE(stale_bystander),
     CASE(twice_after_reuse), CASE(twice_after_two_reuses), CASE(twice_by_a_third), CASE(twice_through_a_wrapper),
     CASE(wild_index), CASE(freed_after_the_load), CASE(null_after_a_free),
     CASE(counted_after_free), CASE(cleared_after_free), CASE(overrun_into_free_block), CASE(overrun_beside_free_block),
     CASE(named_like_the_allocator), CASE(trimmed_arena), CASE(equal_links), CASE(temporary_of_other_size),
     CASE(temporary_of_same_size), CASE(walked_back), CASE(walked_on), CASE(index_into_next_block), CASE(flexible_member),
     CASE(freed_during_a_loop), CASE(stride_over_the_header), CASE(unrolled_temporaries))

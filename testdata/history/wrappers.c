/* Blocks that are allocated and freed through wrappers, whose names say nothing. */
#include "cases.h"

struct price {
    long cents;
};
struct item {
    struct price *price;
    long users, id[4];
};
static struct price price = {5};
struct item *item;
static size_t bytes_in_use;

FN void *take(size_t size) {
    void *block = malloc(size ? size : 1);
    if (!block) abort();
    return block;
}
FN void give(void *block) {
    if (block) free(block);
    WORK();
}

/* These keep the size in a header. */
FN void *take_counted(size_t size) {
    size_t *header = take(size + 16);
    bytes_in_use += *header = size;
    return header + 2;
}
FN void give_counted(void *block) {
    size_t *header = (size_t *)block - 2;
    bytes_in_use -= *header;
    give(header);
    WORK();
}

/* An allocator that can be replaced, as an interpreter's can. */
FN static void give_to_libc(void *context, void *block) { (void)context, free(block), WORK(); }
struct {
    void *context;
    void (*give)(void *, void *);
} allocator = {NULL, give_to_libc};
FN void give_by_table(void *block) { allocator.give(allocator.context, block), WORK(); }

static inline __attribute__((always_inline)) void give_inlined(void *block) { free(block), WORK(); }

FN void item_destroy(struct item *doomed) { free(doomed), WORK(); }
FN void item_unref(struct item *held) {
    if (--held->users <= 0) item_destroy(held);
    WORK();
}
FN void on_timer(void *context) {
    sink = (int)((struct item *)context)->id[0];
    free(context), WORK();
}

FN void stock(void) { *(item = take(sizeof *item)) = (struct item){&price}; }
FN void stock_counted(void) { *(item = take_counted(sizeof *item)) = (struct item){&price}; }
FN void *take_zeroed(size_t size) { return memset(take(size), 0, size); }
FN void stock_zeroed(void) { item = take_zeroed(sizeof *item), WORK(); }
FN void stock_sized(size_t size) { item = malloc(size); }
FN void sell(void) { give(item), WORK(); }
FN void sell_counted(void) { give_counted(item), WORK(); }
FN void sell_by_table(void) { give_by_table(item), WORK(); }
FN void sell_inlined(void) { give_inlined(item), WORK(); }
FN void sell_shared(void) { item_unref(item), WORK(); }
FN void write_off(void) { give(item), WORK(); }

FN static void plain(void) { stock(), sell(), write_off(), WORK(); }
FN static void counted(void) { stock_counted(), sell_counted(), give_counted(item), WORK(); }
FN static void by_table(void) { stock(), sell_by_table(), write_off(), WORK(); }
FN static void inlined(void) { stock(), sell_inlined(), write_off(), WORK(); }
FN static void shared(void) { stock(), sell_shared(), write_off(), WORK(); }
FN static void callback(void) { stock(), on_timer(item), write_off(), WORK(); }
FN static void zeroed(void) { stock_zeroed(), sell(), write_off(), WORK(); }
FN static void keeper(void) { stock_sized(sink + 48), sell(), write_off(), WORK(); }

MAIN(CASE(plain), CASE(zeroed), CASE(keeper), CASE(counted), CASE(by_table), CASE(inlined), CASE(shared), CASE(callback))

/* Bugs whose crash comes long after the write that caused it. The first argument picks one. In each, `culprit` does the
   wrong thing, `victim` crashes, and no function whose name begins with `innocent` is to blame. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __clang__
#define FN __attribute__((noinline))
#else
#define FN __attribute__((noipa))
#endif

struct order {
    long id, flags, count;
    long *price;
};

long price = 5;
volatile long sink, one = 1;
const char *volatile long_text = "a name that is far longer than the room that anybody has made for it, and then some";
struct order *volatile kept;

FN void innocent_work(void) {
    for (int i = 0; i < 100; i++) {
        char *volatile text = malloc(600);
        text[0] = 0;
        free(text);
    }
}

FN struct order *make_order(void) {
    struct order *order = malloc(sizeof *order);
    *order = (struct order){1, 0, 0, &price};
    return order;
}

FN long victim(struct order *order) { return *order->price + 1; }

/* The optimiser makes a tail call of this. */
FN void culprit_copy(char *to, const char *from) { strcpy(to, from); }
FN void culprit_end(char *text, size_t length) { text[length] = 0; }
FN void culprit_count(long *counts, long index) { counts[index] += 1 << 20; }
FN void culprit_free(struct order *order) { sink = order->id, free(order); }
FN void victim_free(void *block) {
    free(block);
    sink = 0;
}

static void overflow(void) {
    char *name = malloc(24);
    struct order *order = make_order();
    culprit_copy(name, long_text);
    innocent_work();
    sink = victim(order);
}

/* The terminator clears the low byte of the size in the next header. */
static void off_by_one(void) {
    char *name = malloc(24), *next = malloc(40);
    culprit_end(name, 23 + one);
    innocent_work();
    victim_free(next);
}

FN void innocent_drop(void *block) { free(block); }

/* The thread's last release was a tail call, and has long returned when malloc meets the damage. */
static void top(void) {
    innocent_drop(malloc(100));
    culprit_copy(malloc(24), long_text);
    kept = malloc(5000);
}

static void underflow(void) {
    long *counts = calloc(8, sizeof *counts);
    culprit_count(counts, -one);
    innocent_work();
    victim_free(counts);
}

FN void culprit_receive(int from, char *to, size_t room) { sink = read(from, to, room); }

static void kernel(void) {
    static struct {
        char name[16];
        struct order order;
    } peer = {"", {1, 0, 0, &price}};
    int ends[2];
    sink = pipe(ends) + write(ends[1], long_text, 64);
    culprit_receive(ends[0], peer.name, 47 + one);
    innocent_work();
    sink = victim(&peer.order);
}

FN char *innocent_label(void) { return memset(malloc(sizeof(struct order)), 'x', sizeof(struct order)); }

/* The last to write the word is the block's new owner. */
static void reused(void) {
    struct order *order = make_order();
    culprit_free(order);
    sink = (long)innocent_label();
    for (int i = 0; i < 300; i++) innocent_work();
    sink = victim(order);
}

FN void *culprit_grow(void *block) { return realloc(block, 4096); }

static void moved(void) {
    struct order *order = make_order();
    kept = make_order();
    kept = culprit_grow(order);
    sink = (long)innocent_label();
    for (int i = 0; i < 300; i++) innocent_work();
    sink = victim(order);
}

FN void culprit_note(long *counts, long index) { counts[index] = 4242; }

static void *note_in_thread(void *order) {
    pthread_setname_np(pthread_self(), "counter");
    culprit_note(order, 2 + one);
    return NULL;
}

static void thread(void) {
    pthread_t counter;
    struct order *order = make_order();
    pthread_create(&counter, NULL, note_in_thread, order);
    pthread_join(counter, NULL);
    innocent_work();
    sink = victim(order);
}

FN void culprit_wipe(void *start, size_t size) { memset(start, 0, size); }

static void cleared(void) {
    struct order *order = make_order();
    culprit_wipe(&order->flags, 23 + one);
    innocent_work();
    sink = victim(order);
}

struct cart {
    long number;
    struct order *order;
};

/* Each load writes over the register that held its address. */
FN long victim_of_cart(struct cart **cart) { return *(*cart)->order->price + 1; }

static void nested(void) {
    struct cart *cart = malloc(sizeof *cart), **place = malloc(sizeof *place);
    *cart = (struct cart){1, make_order()};
    *place = cart;
    sink = victim_of_cart(place);
    culprit_wipe(&cart->order->flags, 23 + one);
    for (int i = 0; i < 300; i++) innocent_work();
    sink = victim_of_cart(place);
}

FN void innocent_copy(struct order *to, const struct order *from) { to->price = from->price; }
FN void pass_on(struct order *to, const struct order *from) { to->price = from->price; }

static void copied(void) {
    struct order *first = make_order(), *second = make_order();
    culprit_wipe(&first->flags, 23 + one);
    pass_on(second, first);
    innocent_work();
    sink = victim(second);
}

/* The null passes through fresh memory, where storing it changes nothing. */
static void relayed(void) {
    struct order *first = make_order(), *second = calloc(1, sizeof *second);
    culprit_wipe(&first->flags, 23 + one);
    pass_on(second, first);
    for (int i = 0; i < 300; i++) innocent_work();
    sink = victim(second);
}

FN void innocent_start(struct order *order) { order->price = NULL; }

/* An order may have no price, and `victim` should have checked. */
static void optional(void) {
    struct order *first = malloc(sizeof *first), *second = make_order();
    innocent_start(first);
    innocent_copy(second, first);
    for (int i = 0; i < 300; i++) innocent_work();
    sink = victim(second);
}

FN struct order *culprit_make(void) {
    struct order *order = malloc(sizeof *order);
    order->id = order->count = 0;
    return order;
}

static void unset(void) {
    free(innocent_label());
    struct order *order = culprit_make();
    innocent_work();
    sink = victim(order);
}

FN void culprit_keep(void) {
    struct order order = {1, 0, 0, &price};
    kept = &order;
    sink = kept->id;
}

FN void innocent_format(void) {
    volatile char line[1024];
    for (size_t i = 0; i < sizeof line; i++) line[i] = '=';
}

FN void keep_deeply(void) {
    volatile char room[512];
    room[0] = 0;
    culprit_keep();
    sink = room[0];
}

static void returned(void) {
    keep_deeply();
    innocent_format();
    sink = victim(kept) + 1;
}

FN void victim_frame(void) {
    char name[16];
    culprit_copy(name, long_text);
    innocent_work();
    sink = name[0];
}

/* Too many writes for a watchpoint to see them all come before the one that matters. */
static void hot(void) {
    static long prices[2];
    static struct order order;
    for (long i = 0; i < 400000; i++) *(long *volatile *)&order.price = &prices[i & 1];
    usleep(300000);
    culprit_wipe(&order.flags, 23 + one);
    sink = victim(&order);
}

static void forked(void) {
    struct order *order = make_order();
    culprit_wipe(&order->flags, 23 + one);
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) _exit(i == 1 ? (int)victim(order) : 0);
        wait(NULL);
    }
}

static void log_and_raise(int signo) {
    kept->price = &price;
    signal(signo, SIG_DFL);
    raise(signo);
}

/* The handler writes the word again. */
static void handled(void) {
    signal(SIGSEGV, log_and_raise);
    kept = make_order();
    culprit_wipe(&kept->flags, 23 + one);
    sink = victim(kept);
}

FN long latent_peek(const char *bytes, long index) { return bytes[index]; }

static void latent(void) { sink = latent_peek(calloc(1, 64), 63 + one); }

/* The guard stops at a harmless error before it gets to the one that matters. */
static void masked(void) {
    latent();
    overflow();
}

/* It counts its runs in a file, and crashes in every third. */
static void sometimes(void) {
    int counter = open("runs", O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (write(counter, "x", 1) == 1 && lseek(counter, 0, SEEK_CUR) % 3 == 0) cleared();
}

static void from_input(void) {
    char line[16];
    while (fgets(line, sizeof line, stdin)) {
        fputs(line, stdout);
        fflush(stdout);
        if (strcmp(line, "crash\n") == 0) cleared();
    }
}

static void only_recorded(void) {
    if (getenv("CORETRACE_BUDGET")) sink = victim(calloc(1, sizeof(struct order)));
}

static void ignore(int signo) { sink = signo; }

/* It crashes only if being traced changes nothing: no wait fails, and signals arrive. */
static void undisturbed(void) {
    struct order *order = make_order();
    struct epoll_event event;
    signal(SIGUSR1, ignore);
    raise(SIGUSR1);
    if (sink != SIGUSR1 || system("exit 0") != 0 || epoll_wait(epoll_create1(0), &event, 1, 20) != 0) return;
    culprit_wipe(&order->flags, 23 + one);
    sink = victim(order);
}

/* So many blocks of the site come first that a sample would hardly be the one. */
static void needle(void) {
    for (int i = 0; i < 100000; i++) {
        struct order *order = make_order();
        if (i != 99990) {
            free(order);
            continue;
        }
        struct order *next = make_order();
        culprit_copy((char *)(order < next ? order : next), long_text);
        sink = victim(order < next ? next : order);
    }
}

static void healthy(void) {
    innocent_work();
    puts("well");
}

int main(int count, char **arguments) {
#define CASE(name) \
    if (count > 1 && strcmp(arguments[1], #name) == 0) name();
    CASE(overflow) CASE(off_by_one) CASE(underflow) CASE(kernel) CASE(reused) CASE(moved) CASE(thread) CASE(cleared)
    CASE(copied) CASE(optional) CASE(unset) CASE(returned) CASE(victim_frame) CASE(hot) CASE(forked) CASE(handled)
    CASE(latent) CASE(masked) CASE(sometimes) CASE(from_input) CASE(only_recorded) CASE(undisturbed) CASE(needle)
    CASE(nested) CASE(top) CASE(relayed) CASE(healthy)
    return 0;
}

/* Each case faults in one way, and the first argument picks it. tests/suite/bad_operands.rs has what must be said. */
#include "scenario.h"
#include <emmintrin.h>
#include <fcntl.h>
#include <sys/mman.h>

struct address { long zip; const char *city; };
struct account { long id; struct address *home; int (*audit)(long); int limits[4]; };
struct bank { long branches; struct account *head; int rate; };

struct bank bank;
static struct account *volatile missing;
static volatile long far = 1L << 33;
static volatile int zero, minus_one = -1, smallest = -2147483647 - 1;

FN struct account *new_account(void) { return calloc(1, sizeof(struct account)); }
FN struct account *find_account(long id) { return id == sink - 12345 ? new_account() : NULL; }

FN long id_of(struct account *account) { return account->id + sink; }
FN long zip_of(struct account *account) { return account->home->zip + sink; }
FN void move(struct address *place) { place->city = "Oslo"; }
FN int limit_of(struct account *account, long kind) { return account->limits[kind] + sink; }
FN int element(const int *numbers, long position) { return numbers[position] + sink; }
long total_bytes = 1L << 32;
FN int narrowed(int amount) { return amount / (int)total_bytes + sink; }
FN long head_id(void) { return bank.head->id + sink; }
FN int audit(struct account *account) { return account->audit(7) + sink; }
FN int audit_last(struct account *account) { return account->audit(7); }
FN size_t name_length(const char *name) { return strlen(name) + sink; }
FN int share(int amount, int owners) { return amount / owners + sink; }
FN int interest(int amount) { return amount / bank.rate + sink; }
FN int first_limit(int *limits) { return *limits + sink; }
FN void scribble(char *text) { text[0] = 'x'; }
FN char byte_at(const char *contents, long position) { return contents[position] + sink; }
FN void clear_aligned(void *block) { _mm_store_si128(block, _mm_setzero_si128()); }
FN void looked_up(void) { struct account *found = find_account(1); found->id = 3; missing = found; }
FN void smash(long target) { ((volatile long *)__builtin_frame_address(0))[1] = target; }

/* Only one of the two was used, and the code alone cannot tell which. */
struct account *primary, *backup;
FN long either(int is_backup) {
    struct account *chosen;
    if (is_backup) { WORK(); chosen = *(struct account *volatile *)&backup; }
    else chosen = *(struct account *volatile *)&primary;
    __asm__ volatile("" : "+r"(chosen));
    return chosen->id + sink;
}

static void on_fault(int number) { (void)number; abort(); }

static struct account *volatile alarmed;
static void on_alarm(int number) { sink = zip_of(alarmed) + number; }

int main(int count, char **words) {
    const char *wanted = count > 1 ? words[1] : "";
    struct account *account = new_account();
#define CASE(name) else if (!strcmp(wanted, name))
    if (0) {}
    CASE("argument") sink = id_of(missing);
    CASE("field") sink = zip_of(account);
    CASE("write") move(account->home);
    CASE("index") sink = limit_of(account, far);
    CASE("element") sink = element(account->limits, far);
    CASE("narrowed") sink = narrowed(10);
    CASE("short_text") { memcpy(&account->home, "secret", 6); sink = zip_of(account); }
    CASE("global") sink = head_id();
    CASE("call") sink = audit(account);
    CASE("tail_call") sink = audit_last(account);
    CASE("libc") sink = name_length((const char *)missing);
    CASE("divisor") sink = share(10, zero);
    CASE("global_divisor") sink = interest(10);
    CASE("quotient") sink = share(smallest, minus_one);
    CASE("member") sink = first_limit(missing->limits);
    CASE("constant") scribble((char *)"constant");
    CASE("misaligned") clear_aligned((char *)account + 8);
    CASE("returned") looked_up();
    CASE("backup") sink = either(!zero);
    CASE("primary") sink = either(zero);
    CASE("smashed") smash(0x4141414141414141);
    CASE("returned_astray") smash(0x12345678);
    CASE("sent") raise(SIGSEGV);
    CASE("handled") { signal(SIGSEGV, on_fault); sink = zip_of(account); }
    CASE("handled_in_handler") { signal(SIGSEGV, on_fault); signal(SIGALRM, on_alarm); alarmed = account; raise(SIGALRM); }
    CASE("text") { memcpy(&account->home, "GET /\"\ta", 8); sink = zip_of(account); }
    CASE("double") { memcpy(&account->home, &(double){243.85}, 8); sink = zip_of(account); }
    CASE("poison") { memset(account, 0x5a, sizeof *account); sink = zip_of(account); }
    CASE("text_call") { memcpy(&account->audit, "overflow", 8); sink = audit(account); }
    CASE("file") {
        int file = open("short.db", O_RDWR | O_CREAT, 0600);
        sink = byte_at(mmap(NULL, 8192, PROT_READ, MAP_SHARED, file, 0), 5000);
    }
    return sink;
}

// Running out of memory and of descriptors, and using a descriptor that was closed.
#include "scenario.h"
#include <dirent.h>
#include <fcntl.h>
#include <list>
#include <string>
#include <sys/resource.h>
#include <sys/socket.h>

static bool is_case(const char *name) { return !strcmp(getenv("CASE"), name); }
static void *volatile kept;
static std::list<std::string> replies;

static void limit(int resource, rlim_t most) {
    struct rlimit both = {most, most};
    setrlimit(resource, &both);
}

FN void *take(size_t size) {
    void *block = malloc(size);
    if (!block) abort();
    return block;
}
FN void remember() { kept = take(100000); }
FN void remember_word() { kept = take(300), WORK(); }
FN void count_word() { free(kept = take(300)), WORK(); }
FN void cache_reply() { replies.emplace_back(100000, 'x'), WORK(); }
FN void answer() { free(kept = take(3000000)), WORK(); }
FN void read_header() { kept = take(sink - (1L << 40) + (1L << 50)); }

FN void probe_peer() { sink = socket(AF_UNIX, SOCK_STREAM, 0); }
FN void list_spool() { kept = opendir("."); }
FN void read_settings() {
    if (FILE *file = fopen("/dev/null", "r")) fclose(file);
    WORK();
}
FN void save() {
    int ends[2];
    if (pipe(ends) != 0) abort();
    close(ends[0]), close(ends[1]), WORK();
}

FN void rotate(FILE *log) { fclose(log), WORK(); }
FN void append(int log, bool must_work) {
    if (write(log, "x", 1) != 1 && must_work) abort();
    WORK();
}
FN void chore(int round) { sink = round; }

int main() {
    limit(RLIMIT_AS, 400 << 20), limit(RLIMIT_NOFILE, 64);
    while (is_case("leak")) remember(), answer();
    for (bool is_hot = is_case("hot_leak"); is_hot;) count_word(), remember_word();
    while (is_case("bad_alloc")) cache_reply();
    if (is_case("wrong_size")) remember(), read_header();
    for (int round = 0; is_case("killed") && round < 1500; round++) remember();
    if (is_case("killed") || is_case("killed_when_small")) remember(), raise(SIGKILL);
    while (is_case("sockets")) read_settings(), probe_peer(), save();
    while (is_case("folders")) read_settings(), list_spool(), save();
    FILE *log = fopen("/dev/null", "w");
    int number = fileno(log);
    rotate(log);
    append(number, is_case("closed"));
    for (int round = 0; round < 50; round++) chore(round);
    abort();
}

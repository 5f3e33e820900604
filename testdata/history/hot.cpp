/* Hot functions, which the budget switches off before they free or throw, and others that leave no frame. */
#include "cases.h"
#include <exception>
#include <string>
#include <vector>

static const int CALLS = 200000;

static std::vector<int> table(4);
static std::exception_ptr pending;
FN static void look_up(int index) { sink = table.at(index); }
FN static void look_up_all() {
    try { for (int i = CALLS; i >= 0; i--) look_up(i ? 0 : 9); } catch (...) { pending = std::current_exception(); }
}
FN static void thrown() { look_up_all(); std::rethrow_exception(pending); }

FN static void append_line(std::string &log, long length) { if (length) log.append(length, 'x'); WORK(); }
FN static void fill_log(std::string &log) { for (int i = CALLS; i >= 0; i--) append_line(log, i ? 0 : 8 << 20); WORK(); }
FN static int letter_at(const char *text) { return text[0]; }
FN static void read_old_log() {
    std::string log(1 << 20, 'x');
    const char *text = log.c_str();
    fill_log(log);
    sink = letter_at(text);
}
FN static void freed_by_library() { read_old_log(); WORK(); }

static char *volatile block;
FN static void drop_if(int is_last) { if (is_last) free(block); }
FN static void drop_all(void (*drop)(int)) { for (int i = CALLS; i >= 0; i--) drop(i == 0); WORK(); }
static void (*volatile dropper)(int) = drop_if;
FN static void freed_by_jump() { block = (char *)malloc(1 << 20); drop_all(dropper); sink = letter_at(block); }

FN static int later_letter(const char *text) { return text[5000]; }
FN static void count() { WORK(); }
FN static void count_and_grow(std::string &log) { for (int i = 0; i < CALLS; i++) count(); log.append(8 << 20, 'x'); WORK(); }
FN static void beside_a_hot_leaf() {
    std::string log(1 << 20, 'x');
    const char *text = log.c_str();
    count_and_grow(log);
    sink = later_letter(text);
}

FN static void close_if(int is_last) { if (is_last) fclose((FILE *)block); WORK(); }
FN static void close_all() { for (int i = CALLS; i >= 0; i--) close_if(i == 0); WORK(); }
FN static void closed() { block = (char *)fopen("/dev/null", "w"); close_all(); free(block); WORK(); }

FN static void on_reload(int) { free(block); }
FN static void freed_by_handler() {
    block = (char *)malloc(100);
    signal(SIGUSR1, on_reload);
    raise(SIGUSR1);
    free(block);
    WORK();
}

MAIN(CASE(thrown), CASE(freed_by_handler), CASE(closed), CASE(freed_by_library), CASE(freed_by_jump), CASE(beside_a_hot_leaf))

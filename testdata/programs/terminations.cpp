// Ways in which the C++ runtime ends a program, and globals that are used outside their lifetimes.
#include "scenario.h"
#include <atomic>
#include <map>
#include <memory>
#include <semaphore.h>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static bool is_case(const char *name) { return !strcmp(getenv("CASE"), name); }
static sem_t destroying;

struct Worker {
    std::thread thread;
    virtual void step() = 0;
    FN void loop() {
        sem_wait(&destroying);
        step(), WORK();
    }
    FN void flush() { step(), WORK(); }
    FN virtual ~Worker() {
        if (!thread.joinable()) flush();
        sem_post(&destroying);
        while (!sink) pause();
        thread.join();
    }
};
struct Poller : Worker {
    void step() override { WORK(); }
};
FN void stop_poller(Worker *worker) { delete worker, WORK(); }

FN void fetch_all() {
    std::thread helper([] { pause(); });
    if (!sink) return;
    helper.join();
}

FN void parse(int width) {
    if (width > 3) throw std::invalid_argument("too wide");
}
FN void commit() noexcept { parse(sink + 9), WORK(); }
FN void *serve(void *) { return parse(sink + 9), WORK(), nullptr; }
FN void retry() { throw; }
FN void give_up() { std::terminate(); }
FN int last_price(const std::vector<int> &prices) { return prices[sink + 3]; }

extern std::map<std::string, int> codecs;
FN int register_codec(const char *name) { return codecs[name] = 1; }
static int gzip = is_case("early") ? register_codec("gzip") : 0;
std::map<std::string, int> codecs;

struct Ledger {
    int *volatile rows;
    FN Ledger() {
        if (is_case("own_constructor")) sink = *rows;
    }
    FN ~Ledger() {
        if (is_case("own_destructor")) sink = *rows;
    }
} ledger;

struct Journal {
    int *volatile lines = new int;
    FN ~Journal() { delete lines, lines = nullptr; }
    FN void append() { ++*lines; }
};
FN Journal &journal() {
    static Journal only;
    return only;
}
struct Session {
    FN ~Session() {
        if (is_case("late")) journal().append(), WORK();
        if (is_case("exit_in_handler")) abort();
    }
} session;

int main() {
    if (is_case("pure")) stop_poller(new Poller);
    if (is_case("pure_in_thread")) {
        Worker *worker = new Poller;
        worker->thread = std::thread([worker] { worker->loop(); });
        stop_poller(worker);
    }
    if (is_case("joinable")) fetch_all();
    if (is_case("noexcept")) commit();
    if (is_case("thread")) std::thread(serve, nullptr).join();
    if (is_case("rethrow")) retry();
    if (is_case("terminate")) give_up();
    if (is_case("index")) sink = last_price({1, 2});
    if (is_case("late")) journal().append();
    if (is_case("exit_in_handler")) {
        signal(SIGSEGV, [](int) { exit(1); });
        journal().lines = nullptr;
        journal().append();
    }
    WORK();
}

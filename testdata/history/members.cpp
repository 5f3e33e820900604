// Members behind the standard library's accessors, and two threads in one container.
#include "cases.h"
#include <memory>
#include <mutex>
#include <vector>

struct Config {
    long id = 1, port = 80;
};
struct Server {
    long id = 1;
    std::unique_ptr<Config> config = std::make_unique<Config>();
    std::shared_ptr<Config> shared = std::make_shared<Config>();
    std::vector<Config *> routes{config.get(), config.get(), nullptr};
    Config *spare = config.get();
    Config *fallback() const { return spare; }
};

FN static void unload(Server &server) { server.config.reset(); WORK(); }
FN static long serve(Server &server) { return server.config->port + sink; }
FN static void unique() { auto server = new Server; unload(*server); sink = serve(*server); }

FN static void detach(Server &server) { server.spare = nullptr; WORK(); }
FN static long serve_spare(Server &server) { return server.fallback()->port + sink; }
FN static void getter() { auto server = new Server; detach(*server); sink = serve_spare(*server); }

FN static long serve_shared(Server &server) { return (*server.shared).port + sink; }
FN static void let_go(Server &server) { server.shared.reset(); WORK(); }
FN static void shared() { auto server = new Server; let_go(*server); sink = serve_shared(*server); }

FN static long serve_route(Server &server) { return server.routes[2]->port + sink; }
FN static void element() { sink = serve_route(*new Server); }

FN static void smooth(std::vector<int> &levels, int count) { for (int i = 0; i < count; i++) levels[i] = 3 * i + 1; }
FN static void past_a_vector() {
    std::vector<int> levels(10 + sink);
    kept = malloc(4000);
    smooth(levels, 14 + sink);
    free(kept);
    WORK();
}

// The writer stops amid its changes until the reader has crashed, so that the race always goes the same way.
struct Table {
    std::mutex guard, other_guard;
    std::vector<Config *> rows{new Config, new Config};
};
static Table global_table;
static std::vector<Config *> cache{new Config, new Config};
static volatile int is_amid, never;

FN static void rebuild_cache() {
    cache.push_back(nullptr);
    for (is_amid = 1; !never;) {}
    cache.pop_back();
}
FN static long total_of_cache() {
    std::lock_guard<std::mutex> lock(global_table.guard);
    long sum = 0;
    for (Config *row : cache) sum += row->port;
    return sum;
}
FN static void await_writer() { while (!is_amid) sched_yield(); }
FN static void race_on_global() { start_job("writer", rebuild_cache, 1); await_writer(); sink = total_of_cache(); }

static Table *volatile table;
FN static void rebuild(Table &table) {
    std::lock_guard<std::mutex> lock(table.other_guard);
    table.rows.push_back(nullptr);
    for (is_amid = 1; !never;) {}
    table.rows.pop_back();
}
FN static long total(Table &table) {
    std::lock_guard<std::mutex> lock(table.guard);
    long sum = 0;
    for (Config *row : table.rows) sum += row->port;
    return sum;
}
FN static void rebuild_table() { rebuild(*table); WORK(); }
FN static void two_locks() { table = new Table; start_job("writer", rebuild_table, 1); await_writer(); sink = total(*table); }

FN static void other_object() {
    Table *own = new Table;
    own->rows.push_back(nullptr);
    table = new Table;
    start_job("writer", rebuild_table, 1);
    await_writer();
    sink = total(*own);
}

FN static void add_under_lock() {
    for (;;) {
        std::lock_guard<std::mutex> lock(global_table.guard);
        cache.push_back(cache[0]);
        cache.pop_back();
        is_amid = 1;
    }
}
FN static void same_lock() { cache[1] = nullptr; start_job("writer", add_under_lock, 1); await_writer(); sink = total_of_cache(); }

MAIN(CASE(unique), CASE(getter), CASE(shared), CASE(element), CASE(past_a_vector), CASE(race_on_global), CASE(two_locks), CASE(other_object),
     CASE(same_lock))

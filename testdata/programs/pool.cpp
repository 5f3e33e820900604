// The program's own functions lie among many of the standard library's. One thread idles, and another crashes.
#include "scenario.h"
#include <functional>
#include <future>
#include <memory>
#include <vector>

struct Registry {
    std::shared_ptr<std::vector<int>> entries = std::make_shared<std::vector<int>>(8);
    FN void expire() { entries.reset(); }
    FN int first() { return entries->front(); }
};

struct Pool {
    std::function<void()> job;
    FN void work() { job(); }
};

static Registry registry;
static int pipe_ends[2];

FN void sweep() {
    pthread_setname_np(pthread_self(), "sweeper");
    registry.expire();
    sink = write(pipe_ends[1], "", 1);
    for (;;) pause();
}

int main() {
    char done;
    sink = pipe(pipe_ends);
    std::thread sweeper(sweep);
    sink = read(pipe_ends[0], &done, 1);
    Pool inner{[] { sink = registry.first(); }};
    Pool outer{[&] { std::packaged_task<void()>(std::bind(&Pool::work, &inner))(); }};
    std::async(std::launch::async, &Pool::work, &outer).get();
}

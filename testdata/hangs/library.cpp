// Waits in the C++ library. The argument picks a case.
#include <condition_variable>
#include <future>
#include <latch>
#include <memory>
#include <mutex>
#include <semaphore>
#include <string_view>
#include <thread>

#define FN [[gnu::noinline]]
static volatile long sink;
static volatile bool is_broken = true;

FN void answer(std::promise<int> &reply) {
    if (!is_broken) reply.set_value(1);
    sink = 0;
}
FN void future() {
    std::promise<int> reply;
    std::thread([&] { answer(reply); }).join();
    sink = reply.get_future().get();
}

FN void load_shard(std::latch &loaded) {
    if (!is_broken) loaded.count_down();
    sink = 0;
}
FN void latch() {
    std::latch loaded(1);
    std::thread([&] { load_shard(loaded); }).join();
    loaded.wait();
    sink = 0;
}

struct Queue {
    std::mutex lock;
    std::condition_variable changed;
    std::binary_semaphore is_waiting{0};
    bool is_closed = false;
    FN void pop() {
        std::unique_lock guard(lock);
        is_waiting.release();
        changed.wait(guard, [&] { return is_closed; });
    }
    FN void close() {
        std::lock_guard guard(lock);
        is_closed = true;
    }
};
FN void condition() {
    auto queue = std::make_unique<Queue>();
    std::thread consumer([&] { queue->pop(); });
    queue->is_waiting.acquire();
    queue->close();
    consumer.join();
}

static std::once_flag once;
FN void load_settings();
FN void settings() {
    std::call_once(once, load_settings);
    sink = 0;
}
FN void load_settings() {
    settings();
    sink = 0;
}

static std::latch both(2);
FN long logger();
FN long make_config() {
    both.arrive_and_wait();
    return logger() + 1;
}
FN long config() {
    static long the_config = make_config();
    return the_config;
}
FN long make_logger() {
    both.arrive_and_wait();
    return config() + 1;
}
FN long logger() {
    static long the_logger = make_logger();
    return the_logger;
}
FN void statics() {
    std::thread other([] { sink = logger(); });
    sink = config();
    other.join();
}

int main(int, char **words) {
    std::string_view name = words[1];
    if (name == "future") future();
    if (name == "latch") latch();
    if (name == "condition") condition();
    if (name == "once") settings();
    if (name == "statics") statics();
}

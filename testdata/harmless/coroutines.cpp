// A coroutine that hands control straight to another takes no stack.
// flags: -std=c++20
// limits: ulimit -s 256
// compilers: gcc clang clang-19
#include <coroutine>
#include <cstdio>

struct Job {
    struct promise_type;
    using Handle = std::coroutine_handle<promise_type>;

    struct ResumeWaiter : std::suspend_always {
        std::coroutine_handle<> await_suspend(Handle done) noexcept { return done.promise().waiter; }
    };

    struct promise_type {
        std::coroutine_handle<> waiter = std::noop_coroutine();
        long result = 0;
        Job get_return_object() { return Job{Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        ResumeWaiter final_suspend() noexcept { return {}; }
        void return_value(long value) { result = value; }
        void unhandled_exception() {}
    };

    Handle handle;
    ~Job() { handle.destroy(); }
    bool await_ready() { return false; }
    long await_resume() { return handle.promise().result; }
    Handle await_suspend(std::coroutine_handle<> waiter) {
        handle.promise().waiter = waiter;
        return handle;
    }
};

Job square(long number) { co_return number * number; }

Job sum_of_squares(long count) {
    long sum = 0;
    while (count--) sum += co_await square(count);
    co_return sum;
}

// On aarch64, gcc puts a return hook after every call, and so has no tail calls.
#if defined(__aarch64__) && !defined(__clang__)
constexpr long COUNT = 100;
#else
constexpr long COUNT = 150000;
#endif

int main() {
    Job job = sum_of_squares(COUNT);
    job.handle.resume();
    std::printf("%ld\n", job.await_resume());
}

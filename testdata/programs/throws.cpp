// Ends with the exception that its argument names.
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define APART __attribute__((noinline))

namespace shop {
struct Tagged {
    virtual ~Tagged() = default;
    long tag = 5;
};
// Its std::exception part is not at its start.
struct SoldOut : Tagged, virtual std::runtime_error {
    explicit SoldOut(const std::string &item) : std::runtime_error("sold out: " + item) {}
};
struct Closed : std::exception {
    const char *what() const noexcept override { return "closed on Sundays"; }
};
struct Refused : std::runtime_error {
    std::string reason = "the card was refused by its issuer";
    Refused() : std::runtime_error("unused text") {}
    const char *what() const noexcept override { return reason.c_str(); }
};
struct Computed : std::runtime_error {
    Computed() : std::runtime_error("unused text") {}
    const char *what() const noexcept override { return std::getenv("NO_SUCH_SETTING") ? "one" : "other"; }
};
}  // namespace shop

APART static void order(const std::string &way) {
    if (way == "derived") throw shop::SoldOut("tea");
    if (way == "literal") throw shop::Closed();
    if (way == "member") throw shop::Refused();
    if (way == "computed") throw shop::Computed();
    if (way == "library") throw std::bad_alloc();
    if (way == "number") throw 42;
    if (way == "text") throw "plain text";
    throw std::out_of_range("no aisle " + std::to_string(way.size()));
}

APART static void order_quietly(const std::string &way) noexcept { order(way); }

int main(int count, char **words) {
    const std::string way = words[count - 1];
    if (way == "thread") std::thread(order, way).join();
    if (way == "noexcept") order_quietly(way);
    if (way != "rethrown" && way != "handled" && way != "handling") order(way);
    std::exception_ptr kept;
    try {
        order(way);
    } catch (...) {
        if (way == "handled") std::abort();
        if (way == "handling") std::terminate();
        kept = std::current_exception();
    }
    std::rethrow_exception(kept);
}

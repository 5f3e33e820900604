// Exceptions and a new-handler pass through the watchers of operator new, and every form keeps its arguments.
// flags: -std=c++17
// flags: -std=c++17 -static-libstdc++
#include <cstdint>
#include <cstdio>
#include <new>

struct alignas(4096) Page {
    char bytes[4096];
};

static void *volatile kept;
static volatile std::size_t huge = std::size_t(1) << 61;

static void give_up() {
    std::puts("handler");
    std::set_new_handler(nullptr);
}

int main() {
    std::set_new_handler(give_up);
    try {
        kept = new char[huge];
    } catch (const std::bad_alloc &error) {
        std::puts(error.what());
    }
    std::printf("%d\n", (kept = new (std::nothrow) char[huge]) == nullptr);
    Page *volatile pages = new (std::nothrow) Page[2];
    std::printf("%d\n", int(reinterpret_cast<std::uintptr_t>(pages) % 4096));
    delete[] pages;
}

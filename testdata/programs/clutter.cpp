// A use after free among all that a report must leave out: lambdas, library frames and a finding's symptom.
// One thread frees an order and then reads it.
#include "scenario.h"
#include <functional>
#include <memory>
#include <thread>

struct Order { int *price; char note[200]; };

static Order *volatile order;

FN void cancel() { delete order; WORK(); }
FN int price_of(Order *each) { return *each->price + sink; }
FN void retry(const std::function<void()> &job) { job(); WORK(); }

int main() {
    std::thread([] {
        order = new Order{new int(3), ""};
        retry([] { cancel(); WORK(); });
        retry([] { sink = price_of(order); });
    }).join();
}

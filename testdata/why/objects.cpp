// Bugs of C++ objects. The first argument picks one.
#include <cstring>
#include <string>
#include <vector>

#define FN __attribute__((noinline))

long price = 5;
volatile long sink;

struct Order {
    FN Order() : id(1) {}
    long id;
    long *cents;
};

FN long victim(const Order &order) { return *order.cents + 1; }
FN void culprit_add(std::vector<Order> &orders) { orders.resize(100); }
FN std::string *innocent_label() { return new std::string(15, 'x'); }
FN void innocent_work() {
    for (int i = 0; i < 30000; i++) sink = (long)std::string(100, 'x').size();
}

int main(int, char **arguments) {
    if (std::strcmp(arguments[1], "member") == 0) {
        delete[] static_cast<char *volatile>(new char[sizeof(Order)]);
        return (int)victim(*new Order);
    }
    std::vector<Order> orders(1);
    Order &first = orders[0];
    first.cents = &price;
    culprit_add(orders);
    std::vector<char> reuse(sizeof(Order), 'x');
    innocent_work();
    return (int)victim(first) + reuse[sink & 1];
}

// Faults with the common types of the standard library in scope. With an argument, it throws that instead.
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct Base {
    virtual ~Base() = default;
    int id = 7;
};
struct Order : Base {
    std::string item = "tea";
};
int *volatile nowhere;

void serve(const std::string &greeting, std::string_view view, const char *secret) {
    std::string name = "a name too long to be kept in place";
    std::vector<int> counts{1, 2, 3, 4, 5};
    auto owned = std::make_unique<Order>();
    auto shared = std::make_shared<int>(6);
    std::unique_ptr<int> none;
    if (secret) throw std::runtime_error(secret);
    *nowhere = static_cast<int>(greeting.size() + view.size());
}

int main(int, char **words) { serve("hello", std::string_view("window").substr(0, 3), words[1]); }

/* Deleted objects, and exceptions that end the program far from where they were thrown. */
#include "cases.h"
#include <exception>
#include <future>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

struct Shape {
    virtual ~Shape() = default;
    virtual int corners() const = 0;
};
struct Square : Shape {
    int corners() const override { return 4; }
    long side = 1;
};
Shape *volatile shape;
static std::unique_ptr<Shape> owner;

FN static void draw() { owner = std::make_unique<Square>(); shape = owner.get(); }
FN static void erase() { owner.reset(); WORK(); }
FN static int count_corners(Shape *of) { return of->corners() + 1; }

FN static void deleted() {
    draw();
    erase();
    for (int i = 0; i < 10000; i++) delete[] static_cast<char *>(kept = new char[700]);
    sink = count_corners(shape);
}

static int *volatile row;
FN static void clear_row() { delete[] row; WORK(); }
FN static void deleted_twice() { row = new int[9]; clear_row(); delete[] row; WORK(); }

static std::vector<Square> squares;
FN static void add_square() { squares.emplace_back(); WORK(); }
FN static void invalidated() { add_square(); shape = &squares[0]; add_square(); sink = count_corners(shape); }

FN static int parse_width() { throw std::invalid_argument("not a width"); }
FN static int pick_square() { return squares.at(3).corners(); }
FN static void retry() { try { throw std::runtime_error("busy"); } catch (const std::exception &) { WORK(); } }

FN static void through_future() {
    auto width = std::async(std::launch::async, [] { return parse_width() + 1; });
    width.wait();
    for (int i = 0; i < 2000; i++) retry();
    sink = width.get();
}

FN static void from_library() {
    try { sink = pick_square(); } catch (...) { retry(); throw; }
}

static std::exception_ptr pending;
FN static void give_up() { pending = std::make_exception_ptr(std::runtime_error("no route")); }
FN static void never_thrown() { give_up(); std::rethrow_exception(pending); }

FN static void thrown_here() { retry(); sink = parse_width(); }

FN static void terminated_in_handler() {
    try { sink = parse_width(); } catch (...) { std::terminate(); }
}

static std::map<int, std::shared_ptr<Shape>> registry;
FN static void expire() { registry.clear(); WORK(); }
FN static void deleted_deep_in_library() { shape = new Square; registry[1].reset(shape); expire(); sink = count_corners(shape); }

MAIN(CASE(terminated_in_handler), CASE(deleted_deep_in_library),
     CASE(deleted), CASE(deleted_twice), CASE(invalidated), CASE(through_future), CASE(from_library), CASE(never_thrown), CASE(thrown_here))

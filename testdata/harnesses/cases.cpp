// The same cases for Catch2, versions 2 and 3, and for doctest.
#if defined(DOCTEST)
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>
#elif defined(CATCH2)
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
#else
#include <catch2/catch_test_macros.hpp>
#endif

#include <thread>

static int *volatile table;

TEST_CASE("passes") { CHECK(table == nullptr); }

TEST_CASE("short") { CHECK(*table == 0); }

TEST_CASE("a helper reads the empty table") {
    std::thread([] { *table = 1; }).join();
}

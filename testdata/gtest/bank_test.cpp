// One case passes, one crashes, one dies as it should, and one deadlocks.
#include <atomic>
#include <cassert>
#include <gtest/gtest.h>
#include <mutex>
#include <thread>

std::mutex alice, bob;
std::atomic<int> holding;
int *volatile balance;

__attribute__((noinline)) void withdraw(int amount) { assert(amount > 0); }

__attribute__((noinline)) void transfer(std::mutex &from, std::mutex &to) {
    std::lock_guard first(from);
    for (holding++; holding < 2;) std::this_thread::yield();
    std::lock_guard second(to);
}

TEST(Bank, Withdraws) { withdraw(1); }
TEST(Bank, ReadsBalance) { EXPECT_EQ(*balance, 0); }
TEST(BankDeathTest, RefusesNothing) { EXPECT_DEATH(withdraw(0), "amount"); }
TEST(Bank, Transfers) {
    std::thread other([] { transfer(bob, alice); });
    transfer(alice, bob);
    other.join();
}

#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>

#include <chrono>
#include <functional>
#include <vector>

// The one thread that owns all state. Everything here is for that thread only.
namespace sbx::io {

template <class Result = void>
using task = boost::asio::awaitable<Result, boost::asio::io_context::executor_type>;

using clock = std::chrono::steady_clock;
using deadline = clock::time_point;
inline constexpr deadline never = deadline::max();

inline deadline after(clock::duration delay) {
    return clock::now() + delay;
}

boost::asio::io_context& context();

// An exception that escapes a callback is logged, and the loop goes on.
[[noreturn]] void run();
void run_one();

// Starts `work` on its own. An exception that escapes it is logged under `name`.
void spawn(const char* name, task<> work);

// Runs a handler after those that are ready now.
void defer(std::function<void()> handler);

task<> sleep_for(clock::duration delay);

// Wakes whoever waits on it. Waiters check their own condition, and keep the event alive.
class event {
public:
    event() = default;
    event(const event&) = delete;
    event& operator=(const event&) = delete;

    // Returns false if the deadline came first.
    task<bool> wait(deadline until = never);

    // Returns whether the condition held by the deadline.
    task<bool> wait_for(std::function<bool()> condition, deadline until = never);

    // Waiters resume later, never inside this call.
    void notify();

    // The same, but one of them resumes at once. Only for the very end of a handler.
    void notify_and_resume();

private:
    struct waiter;
    class alarms;
    std::vector<waiter*> waiters_;
};

// Runs tasks side by side and waits for all of them. Then throws the first failure, if any.
task<> run_all(std::vector<task<>> tasks);

// Runs `work(0)` to `work(count - 1)`, a few at a time. After a failure no more are begun.
task<> for_each_index(std::size_t count, std::size_t at_once, std::function<task<>(std::size_t)> work);

}  // namespace sbx::io

namespace sbx {
using io::task;
using namespace std::chrono_literals;
}  // namespace sbx

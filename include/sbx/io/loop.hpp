#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>

// The one thread that owns all state. Everything here is for that thread only.
//
// A cancelled task throws `cause::cancelled` from each wait for time, an event or a descriptor. Jobs on
// workers are not such waits, so a task can still clean up on the disk.
namespace sbx::io {

namespace asio = boost::asio;

using executor = asio::io_context::executor_type;

template <class Result = void>
using task = asio::awaitable<Result, executor>;

using clock = std::chrono::steady_clock;
using deadline = clock::time_point;
using timer = asio::basic_waitable_timer<clock, asio::wait_traits<clock>, executor>;
inline constexpr deadline never = deadline::max();

inline deadline after(clock::duration delay) {
    return clock::now() + delay;
}

asio::io_context& context();

// An exception that escapes a callback is logged, and the loop goes on.
[[noreturn]] void run();

// Starts `work` on its own. An exception that escapes it is logged under `name`.
void spawn(const char* name, task<> work, const std::shared_ptr<asio::cancellation_signal>& cancel = {});

task<bool> is_cancelled();
task<> throw_if_cancelled();
task<> forget_cancellation();

// Runs `work` to its end, even if the caller is cancelled.
task<> shielded(task<> work);

task<> sleep_for(clock::duration delay);

// Lets the handlers that are ready now go first.
task<> yield();

// Runs both, and returns when both have ended. `side` is cancelled once `main` ends, and `main` if `side`
// fails.
task<> alongside(task<> main, task<> side);

// Runs `work(0)` to `work(count - 1)`, a few at a time. After a failure no more are begun.
task<> for_each_index(std::size_t count, std::size_t at_once, std::function<task<>(std::size_t)> work);

// A condition variable: a timer that never expires, and is cancelled to wake those who wait on it.
class event {
public:
    // Returns false if the deadline came first.
    task<bool> wait(deadline until = never);

    // Returns whether the condition held by the deadline.
    task<bool> wait_for(std::function<bool()> condition, deadline until = never);

    // Waiters resume later, never inside this call.
    void notify();

private:
    timer timer_{context(), never};
    std::uint64_t notifications_ = 0;
};

// Lets tasks take turns at something that spans a wait.
class mutex {
public:
    task<std::unique_lock<mutex>> lock();
    void unlock();

private:
    event unlocked_;
    bool is_locked_ = false;
};

}  // namespace sbx::io

namespace sbx {
using io::task;
using namespace std::chrono_literals;
}  // namespace sbx

#include "sbx/io/loop.hpp"

#include "sbx/sys/log.hpp"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/steady_timer.hpp>

namespace sbx::io {
namespace {

namespace asio = boost::asio;
using timer = asio::basic_waitable_timer<clock, asio::wait_traits<clock>, asio::io_context::executor_type>;

void start(task<> work, std::function<void(std::exception_ptr)> done) {
    asio::co_spawn(context(), std::move(work), std::move(done));
}

task<> take_indexes(std::size_t& next, std::size_t count, const std::function<task<>(std::size_t)>& work) {
    try {
        while (next < count) co_await work(next++);
    } catch (...) {
        next = count;
        throw;
    }
}

}  // namespace

asio::io_context& context() {
    // Never destroyed: at exit, workers may still be stuck on a disk.
    static auto* const instance = new asio::io_context{1};
    return *instance;
}

void run() {
    while (!context().stopped()) {
        try {
            context().run();
        } catch (const std::exception& error) {
            log::warn("event loop: ", error.what());
        }
    }
}

void stop() {
    context().stop();
}

void spawn(const char* name, task<> work) {
    start(std::move(work), [name](const std::exception_ptr& escaped) {
        try {
            if (escaped) std::rethrow_exception(escaped);
        } catch (const std::exception& error) {
            log::warn(name, ": ", error.what());
        }
    });
}

task<> sleep_for(clock::duration delay) {
    event nothing;
    co_await nothing.wait(after(delay));
}

struct event::waiter {
    timer alarm;
    bool notified = false;
};

task<bool> event::wait(deadline until) {
    waiter self{timer{context(), until}};
    waiters_.push_back(&self);
    co_await self.alarm.async_wait(asio::as_tuple(asio::deferred));
    if (!self.notified) std::erase(waiters_, &self);
    co_return self.notified;
}

task<bool> event::wait_for(std::function<bool()> condition, deadline until) {
    while (!condition()) {
        if (!co_await wait(until)) co_return condition();
    }
    co_return true;
}

void event::notify() {
    for (waiter* sleeper : waiters_) {
        sleeper->notified = true;
        sleeper->alarm.cancel();
    }
    waiters_.clear();
}

task<> run_all(std::vector<task<>> tasks) {
    if (tasks.size() == 1) co_return co_await std::move(tasks[0]);
    std::size_t running = tasks.size();
    std::exception_ptr first_failure;
    event finished;
    for (task<>& work : tasks) {
        start(std::move(work), [&](const std::exception_ptr& escaped) {
            if (!first_failure) first_failure = escaped;
            if (--running == 0) finished.notify();
        });
    }
    while (running > 0) co_await finished.wait();
    if (first_failure) std::rethrow_exception(first_failure);
}

task<> for_each_index(std::size_t count, std::size_t at_once, std::function<task<>(std::size_t)> work) {
    std::size_t next = 0;
    std::vector<task<>> lanes;
    while (lanes.size() < std::min(count, at_once)) lanes.push_back(take_indexes(next, count, work));
    co_await run_all(std::move(lanes));
}

}  // namespace sbx::io

#include "sbx/io/loop.hpp"

#include "sbx/sys/log.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

namespace sbx::io {
namespace {

namespace asio = boost::asio;

void start(task<> work, std::function<void(std::exception_ptr)> done) {
    asio::co_spawn(context(), std::move(work), std::move(done));
}

void logging_failures(void (*handlers)()) try { handlers(); } catch (const std::exception& error) {
    log::warn("event loop: ", error.what());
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
    // Told of one thread, Asio would keep what is posted to itself, and never wake the stand-in.
    static auto* const instance = new asio::io_context;
    return *instance;
}

void run() {
    const auto keep_going = asio::make_work_guard(context());
    for (;;) logging_failures([] { context().run(); });
}

void run_one() {
    logging_failures([] { context().run_one(); });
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

void defer(std::function<void()> handler) {
    asio::post(context(), std::move(handler));
}

task<> sleep_for(clock::duration delay) {
    event nothing;
    co_await nothing.wait(after(delay));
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

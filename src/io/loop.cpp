#include "sbx/io/loop.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/post.hpp>

namespace sbx::io {
namespace {

// Asio's default is to throw from every `co_await` of a cancelled task, its clean-up's too.
task<bool> cancellable_at_waits(task<> work) {
    co_await asio::this_coro::throw_if_cancelled(false);
    co_await std::move(work);
    co_return true;
}

auto start(task<> work) {
    return asio::co_spawn(context(), cancellable_at_waits(std::move(work)), asio::deferred);
}

task<> take_indexes(std::size_t& next, std::size_t count, const std::function<task<>(std::size_t)>& work,
                    std::exception_ptr& failure) try {
    while (next < count && !failure) co_await work(next++);
} catch (...) {
    if (!failure) failure = std::current_exception();
}

}  // namespace

asio::io_context& context() {
    // Never destroyed: at exit, workers may still be stuck on a disk.
    static auto* const instance = new asio::io_context{1};
    return *instance;
}

void run() {
    context().get_executor().on_work_started();
    for (;;) {
        try {
            context().run();
        } catch (const std::exception& error) {
            log::warn("event loop: {}", error.what());
        }
    }
}

void spawn(const char* name, task<> work, const std::shared_ptr<asio::cancellation_signal>& cancel) {
    const auto log_failure = [name, cancel](const std::exception_ptr& escaped, bool /*finished*/) {
        try {
            if (escaped) std::rethrow_exception(escaped);
        } catch (const std::exception& error) {
            if (sys::current_failure().kind() != sys::cause::cancelled)
                log::warn("{}: {}", name, error.what());
        }
    };
    start(std::move(work))(
        asio::bind_cancellation_slot(cancel ? cancel->slot() : asio::cancellation_slot{}, log_failure));
}

task<bool> is_cancelled() {
    co_return (co_await asio::this_coro::cancellation_state).cancelled() != asio::cancellation_type::none;
}

task<> throw_if_cancelled() {
    if (co_await is_cancelled()) sys::fail(sys::cause::cancelled, "nobody waits for this any more");
}

task<> forget_cancellation() {
    co_await asio::this_coro::reset_cancellation_state();
}

task<> shielded(task<> work) {
    co_await start(std::move(work))(asio::bind_cancellation_slot(asio::cancellation_slot{}, asio::deferred));
}

task<> yield() {
    co_await asio::post(context(), asio::deferred);
}

task<> alongside(task<> main, task<> side) {
    co_await throw_if_cancelled();  // The two would not hear of it.
    bool main_ended = false;
    const auto run_main = [](task<> work, bool& ended) -> task<> {
        co_await std::move(work);
        ended = true;
    };
    const auto stop_the_other = [&](const std::exception_ptr& failure, bool /*finished*/) {
        return failure || main_ended ? asio::cancellation_type::terminal : asio::cancellation_type::none;
    };
    const auto [order, main_failure, main_done, side_failure, side_done] =
        co_await asio::experimental::make_parallel_group(start(run_main(std::move(main), main_ended)),
                                                         start(std::move(side)))
            .async_wait(stop_the_other, asio::deferred);
    if (order[0] == 1 && side_failure) std::rethrow_exception(side_failure);
    if (main_failure) std::rethrow_exception(main_failure);
}

task<> for_each_index(std::size_t count, std::size_t at_once, std::function<task<>(std::size_t)> work) {
    co_await throw_if_cancelled();
    if (count == 1) co_return co_await work(0);
    std::size_t next = 0;
    std::exception_ptr failure;
    std::vector<decltype(start({}))> takers;
    while (takers.size() < at_once) takers.push_back(start(take_indexes(next, count, work, failure)));
    co_await asio::experimental::make_parallel_group(std::move(takers))
        .async_wait(asio::experimental::wait_for_all{}, asio::deferred);
    if (failure) std::rethrow_exception(failure);
}

}  // namespace sbx::io

#include "sbx/io/workers.hpp"

#include <boost/asio/deferred.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sbx::io {
namespace {

namespace asio = boost::asio;

asio::thread_pool& threads_of(lane where) {
    // Never destroyed: joining would wait for a hung volume.
    static auto* const for_files = new asio::thread_pool{4};
    static auto* const for_processes = new asio::thread_pool{1};
    return where == lane::files ? *for_files : *for_processes;
}

}  // namespace

void start_workers() {
    threads_of(lane::files);
}

task<> run_on_worker(std::function<void()> job, lane where) {
    std::exception_ptr escaped;
    const auto hand_over = [&](auto resume) {
        context().get_executor().on_work_started();
        threads_of(where).executor().execute([&job, &escaped, resume = std::move(resume)]() mutable {
            try {
                job();
            } catch (...) {
                escaped = std::current_exception();
            }
            asio::post(context(), std::move(resume));
            context().get_executor().on_work_finished();
        });
    };
    co_await asio::async_initiate<const asio::deferred_t&, void()>(hand_over, asio::deferred);
    if (escaped) std::rethrow_exception(escaped);
}

void release_on_worker(std::shared_ptr<void> object) noexcept try {
    threads_of(lane::files).executor().execute([object = std::move(object)] {});
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been released here instead.
}

}  // namespace sbx::io

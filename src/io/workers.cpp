#include "sbx/io/workers.hpp"

#include "sbx/io/stand_in.hpp"

#include <boost/asio/deferred.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sbx::io {
namespace {

namespace asio = boost::asio;

std::uint64_t file_jobs = 0;

asio::thread_pool& threads_of(lane where) {
    // Never destroyed: joining would wait for a hung volume.
    static auto* const for_files = new asio::thread_pool{4};
    static auto* const for_kills = new asio::thread_pool{1};
    static auto* const for_samples = new asio::thread_pool{1};
    static auto* const for_memory = new asio::thread_pool{1};
    switch (where) {
        case lane::brief:
        case lane::bulk: return *for_files;
        case lane::kills: return *for_kills;
        case lane::samples: return *for_samples;
        case lane::memory: return *for_memory;
    }
    std::unreachable();
}

void run_in_pool(lane where, const auto& job, auto resume) {
    threads_of(where).executor().execute([&job, resume = std::move(resume)]() mutable {
        job();
        asio::post(context(), [resume = std::move(resume)]() mutable { std::move(resume)(); });
    });
}

stand_in& understudy() {
    static auto* const instance = new stand_in;
    return *instance;
}

}  // namespace

void start_workers() {
    threads_of(lane::bulk);
    understudy();
}

std::uint64_t finished_file_jobs() noexcept {
    return file_jobs;
}

task<> run_on_worker(std::function<void()> job, lane where) {
    std::exception_ptr escaped;
    const auto guarded = [&] {
        try {
            job();
        } catch (...) {
            escaped = std::current_exception();
        }
    };
    const auto hand_over = [&](auto resume) {
        if (where != lane::brief || understudy().is_standing_in())
            return run_in_pool(where, guarded, std::move(resume));
        // In a handler of its own, so that no caller is halfway through anything.
        asio::post(context(), [&, resume = std::move(resume)]() mutable {
            if (understudy().is_standing_in()) return run_in_pool(where, guarded, std::move(resume));
            understudy().cover(guarded);
            std::move(resume)();
        });
    };
    co_await asio::async_initiate<const asio::deferred_t&, void()>(hand_over, asio::deferred);
    if (escaped) std::rethrow_exception(escaped);
    if (where == lane::brief || where == lane::bulk) ++file_jobs;
}

task<> compute(std::size_t bytes, std::function<void()> job) {
    constexpr std::size_t quick_bytes = 128 << 10;
    if (bytes <= quick_bytes) co_return job();
    co_await run_on_worker(std::move(job), lane::memory);
}

void release_on_worker(std::shared_ptr<void> object) noexcept try {
    threads_of(lane::bulk).executor().execute([object = std::move(object)] {});
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been released here instead.
}

}  // namespace sbx::io

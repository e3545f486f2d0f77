#include "sbx/io/workers.hpp"

#include "sbx/sys/failure.hpp"

#include <boost/asio/deferred.hpp>
#include <boost/asio/post.hpp>
#include <boost/scope/scope_exit.hpp>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <thread>

namespace sbx::io {
namespace {

constexpr auto stuck_after = 50ms;

struct file_job {
    deadline queued_at = clock::now();
    std::atomic<deadline> began_at = never;
    bool got_replacement = false;
};

std::list<file_job> file_jobs;
std::uint64_t file_jobs_finished = 0;
bool is_watching = false;
thread_local bool is_dismissed = false;

asio::io_context& queue_of(lane where) {
    static auto* const queues = new asio::io_context[5];  // Never destroyed: a worker may be stuck.
    return queues[std::to_underlying(where)];
}

void add_worker(lane where) {
    std::thread{[&queue = queue_of(where)] {
        sigset_t all{};
        ::sigfillset(&all);
        ::pthread_sigmask(SIG_BLOCK, &all, nullptr);  // Or a handler would interrupt its system calls.
        while (!is_dismissed) queue.run_one();
    }}.detach();
}

// Nothing can interrupt a call on a hung volume. So while jobs wait, each worker that is stuck gets a
// replacement, and one worker goes again when that call returns.
task<> replace_stuck_workers() {
    const boost::scope::scope_exit done{[] { is_watching = false; }};
    while (!file_jobs.empty()) {
        co_await sleep_for(stuck_after);
        const deadline long_ago = clock::now() - stuck_after;
        const auto starves = [&](const file_job& job) {
            return job.began_at.load() == never && job.queued_at < long_ago;
        };
        if (std::ranges::none_of(file_jobs, starves)) continue;
        for (file_job& job : file_jobs) {
            if (job.got_replacement || job.began_at.load() > long_ago) continue;
            add_worker(lane::files);
            job.got_replacement = true;
        }
    }
}

task<> hand_over(const std::function<void()>& job, lane where) {
    const auto enqueue = [&](auto resume) {
        asio::post(queue_of(where), [&job, resume = std::move(resume)]() mutable {
            std::exception_ptr escaped;
            try {
                job();
            } catch (...) {
                escaped = std::current_exception();
            }
            asio::post(context(), [escaped = std::move(escaped), resume = std::move(resume)]() mutable {
                std::move(resume)(escaped);
            });
        });
    };
    co_await asio::async_initiate<const asio::deferred_t&, void(std::exception_ptr)>(enqueue, asio::deferred);
}

void dismiss_worker(lane where) {
    asio::post(queue_of(where), [] { is_dismissed = true; });
}

task<> run_on_own_worker(const std::function<void()>& job) {
    constexpr std::size_t max_idle = 2;
    static std::size_t idle = 0;
    if (idle > 0) {
        --idle;
    } else {
        try {
            add_worker(lane::lookups);
        } catch (const std::system_error& error) {
            sys::fail_with(error.code().value(), "start a thread");
        }
    }
    const boost::scope::scope_exit done{[] {
        if (idle < max_idle) {
            ++idle;
        } else {
            dismiss_worker(lane::lookups);
        }
    }};
    co_await hand_over(job, lane::lookups);
}

}  // namespace

void start_workers() {
    queue_of(lane::lookups).get_executor().on_work_started();
    for (const lane where : {lane::files, lane::kills, lane::samples, lane::memory}) {
        queue_of(where).get_executor().on_work_started();
        for (int count = where == lane::files ? file_workers : 1; count > 0; --count) add_worker(where);
    }
}

std::uint64_t finished_file_jobs() noexcept {
    return file_jobs_finished;
}

task<> run_on_worker(std::function<void()> job, lane where) {
    if (where == lane::lookups) co_return co_await run_on_own_worker(job);
    if (where != lane::files) co_return co_await hand_over(job, where);
    co_await yield();  // Jobs then reach the workers in batches, and wake them less often.
    const auto listed = file_jobs.emplace(file_jobs.end());
    const boost::scope::scope_exit unlist{[listed] {
        if (listed->got_replacement) dismiss_worker(lane::files);
        file_jobs.erase(listed);
    }};
    if (!is_watching) spawn("workers", replace_stuck_workers());
    is_watching = true;
    const std::function<void()> timed = [&] {
        listed->began_at = clock::now();
        job();
    };
    co_await hand_over(timed, where);
    ++file_jobs_finished;
}

task<> compute(std::size_t bytes, std::function<void()> job) {
    constexpr std::size_t quick_bytes = 128 << 10;
    if (bytes <= quick_bytes) co_return job();
    co_await run_on_worker(std::move(job), lane::memory);
}

void release_on_worker(std::shared_ptr<void> object) noexcept try {
    spawn("close", run_on_worker([object = std::move(object)]() mutable { object.reset(); }, lane::files));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been released here instead.
}

}  // namespace sbx::io

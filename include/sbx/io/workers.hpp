#pragma once

#include "sbx/io/loop.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

// Threads for work that can wait on a disk or grow with its input. A job never waits on a socket,
// and touches no state of the loop's but what its suspended caller lends it.
namespace sbx::io {

// Each lane has workers of its own, so that none can delay another.
enum class lane : std::uint8_t {
    files,
    kills,    // Searches /proc.
    samples,  // Measures memory, which can take seconds.
    memory,   // Touches no file.
    lookups,  // Waits for DNS. Each job has a worker to itself.
};

inline constexpr int file_workers = 4;

// Makes the threads now, while the process limit still has room for them.
void start_workers();

// Grows while work on files makes progress.
std::uint64_t finished_file_jobs() noexcept;

task<> run_on_worker(std::function<void()> job, lane where);

// Gives the job's result, or throws what it threw.
template <class Job, class Result = std::invoke_result_t<Job>>
task<Result> offload(Job job, lane where = lane::files) {
    if constexpr (std::is_void_v<Result>) {
        co_await run_on_worker(std::ref(job), where);
    } else {
        std::optional<Result> result;
        co_await run_on_worker([&] { result.emplace(job()); }, where);
        co_return std::move(result).value();
    }
}

// For work on so many bytes of memory. A little is done at once; more must not hold up the loop.
task<> compute(std::size_t bytes, std::function<void()> job);

void release_on_worker(std::shared_ptr<void> object) noexcept;

// Owns an object whose destructor may wait on a disk, as closing a file can.
template <class Object>
class worker_owned {
public:
    worker_owned() = default;
    explicit worker_owned(std::shared_ptr<Object> held) : object{std::move(held)} {}
    worker_owned(const worker_owned&) = delete;
    worker_owned& operator=(const worker_owned&) = delete;
    ~worker_owned() {
        if (object) release_on_worker(std::move(object));
    }

    std::shared_ptr<Object> object;
};

}  // namespace sbx::io

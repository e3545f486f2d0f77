#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace sbx::io {

// Most file operations take microseconds, less than handing them to a worker and back. But any of
// them can hang. So the loop's thread does them itself, and if one takes over a millisecond, this
// second thread runs the loop until it returns. Only one of the two ever runs the loop at a time.
class stand_in {
public:
    // The caller becomes the loop's own thread.
    stand_in();

    // If so, the caller is the stand-in, and has nobody to cover for it.
    bool is_standing_in() const noexcept { return standing_in_; }

    // Other handlers may run meanwhile, so the caller must be at the top of its own.
    void cover(const std::function<void()>& job);

private:
    void watch();
    void take_over(std::uint64_t stuck);

    std::mutex loop_;  // Held by whoever runs the loop.
    bool standing_in_ = false;
    std::atomic<std::uint64_t> steps_ = 0;  // Odd during a job.
    std::atomic<bool> parked_ = false;
    std::mutex parking_;
    std::condition_variable job_began_;
};

}  // namespace sbx::io

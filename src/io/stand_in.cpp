#include "sbx/io/stand_in.hpp"

#include "sbx/io/loop.hpp"

#include <boost/asio/post.hpp>

#include <thread>

namespace sbx::io {

stand_in::stand_in() {
    loop_.lock();
    std::thread{[this] { watch(); }}.detach();
}

void stand_in::cover(const std::function<void()>& job) {
    ++steps_;
    if (parked_) {
        const std::scoped_lock lock{parking_};
        job_began_.notify_one();
    }
    loop_.unlock();
    job();
    ++steps_;
    if (loop_.try_lock()) return;
    boost::asio::post(context(), [] {});  // The stand-in may be asleep in epoll.
    loop_.lock();
}

void stand_in::take_over(std::uint64_t stuck) {
    const std::unique_lock lock{loop_, std::try_to_lock};
    if (!lock) return;
    standing_in_ = true;
    while (steps_ == stuck) run_one();
    standing_in_ = false;
}

void stand_in::watch() {
    constexpr int quiet_looks_before_parking = 20;
    for (int quiet_looks = quiet_looks_before_parking;;) {
        const std::uint64_t seen = steps_;
        if (quiet_looks >= quiet_looks_before_parking && seen % 2 == 0) {
            std::unique_lock lock{parking_};
            parked_ = true;
            job_began_.wait(lock, [&] { return steps_ != seen; });
            parked_ = false;
        } else {
            std::this_thread::sleep_for(1ms);
        }
        quiet_looks = steps_ == seen ? quiet_looks + 1 : 0;
        if (steps_ == seen && seen % 2 == 1) take_over(seen);
    }
}

}  // namespace sbx::io

#include "sbx/process/lifecycle.hpp"

#include <sys/wait.h>

namespace sbx::process {

void lifecycle::expect_end(exit_reason why) noexcept {
    if (!end_reason_ && phase_ < phase::draining) end_reason_ = why;
}

void lifecycle::stop(exit_reason why, io::deadline now) noexcept {
    expect_end(why);
    kill_at_ = std::min(kill_at_, why == exit_reason::out_of_memory ? now : now + grace_);
    if (phase_ == phase::running) phase_ = phase::terminating;
}

void lifecycle::check_timeout(io::deadline now) noexcept {
    if (now >= deadline_) stop(exit_reason::timeout, now);
}

void lifecycle::exit(int status, io::deadline now) noexcept {
    // Nothing exits of its own accord under SIGKILL, so it was over before the kill came.
    const bool had_no_warning = grace_ == 0s && end_reason_ != exit_reason::shutdown;
    if (phase_ == phase::terminating && had_no_warning && WIFEXITED(status)) end_reason_.reset();
    phase_ = phase::draining;
    lingered_until_ = exited_at_ = now;
}

// Time that children spend waiting for a slow client is not counted, until they have written 16 MiB more.
bool lifecycle::linger(io::deadline now, output_state output) noexcept {
    const io::deadline since = std::exchange(lingered_until_, now);
    const bool may_wait = !is_stopping() && since < deadline_ && output.bytes_since_exit < (16 << 20);
    if (!output.waits_for_client || !may_wait) linger_left_ -= now - since;
    cut_output_ = cut_output_ || (output.waits_for_client && !may_wait);
    return linger_left_ > 0s;
}

}  // namespace sbx::process

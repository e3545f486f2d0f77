#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/process/exit_reason.hpp"

#include <optional>

namespace sbx::process {

enum class phase : std::uint8_t {
    starting,
    running,
    terminating,  // Its tree is being killed.
    draining,     // It has exited, and children of its may still hold the pipes.
    ended,
    failed,  // It never started.
};

// A command's phases and deadlines. It reads no clock and makes no system call.
class lifecycle {
public:
    lifecycle(io::deadline now, std::optional<io::clock::duration> timeout,
              io::clock::duration grace) noexcept
        : asked_at_{now}, exited_at_{now}, deadline_{timeout ? now + *timeout : io::never}, grace_{grace} {}

    phase current() const noexcept { return phase_; }
    bool is_stopping() const noexcept { return kill_at_ != io::never; }
    io::deadline deadline() const noexcept { return deadline_; }
    io::deadline kill_at() const noexcept { return kill_at_; }
    io::clock::duration duration() const noexcept { return exited_at_ - asked_at_; }
    std::optional<exit_reason> end_reason() const noexcept { return end_reason_; }
    bool has_cut_output() const noexcept { return cut_output_; }

    void start() noexcept { phase_ = is_stopping() ? phase::terminating : phase::running; }
    void expect_end(exit_reason why) noexcept;
    void stop(exit_reason why, io::deadline now) noexcept;
    void check_timeout(io::deadline now) noexcept;

    // `status` is as from `wait`.
    void exit(int status, io::deadline now) noexcept;

    // While draining: accounts for the time since the last call. Returns whether to wait on.
    struct output_state {
        std::uint64_t bytes_since_exit = 0;
        bool waits_for_client = false;
    };
    bool linger(io::deadline now, output_state output) noexcept;

    void end() noexcept { phase_ = phase_ == phase::starting ? phase::failed : phase::ended; }

private:
    phase phase_ = phase::starting;
    io::deadline asked_at_;
    io::deadline exited_at_;
    io::deadline deadline_;
    io::deadline kill_at_ = io::never;
    io::deadline lingered_until_;
    io::clock::duration grace_;
    io::clock::duration linger_left_ = 250ms;
    std::optional<exit_reason> end_reason_;
    bool cut_output_ = false;
};

}  // namespace sbx::process

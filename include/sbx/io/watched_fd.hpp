#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/sys/fd.hpp"

#include <functional>
#include <memory>

namespace sbx::io {

// A non-blocking descriptor that the loop watches. Callers make the system calls themselves, and
// come here when one would block. A wake-up may be spurious.
class watched_fd {
public:
    watched_fd() noexcept = default;
    explicit watched_fd(sys::unique_fd file);
    watched_fd(watched_fd&& other) noexcept = default;
    watched_fd& operator=(watched_fd other) noexcept {
        state_.swap(other.state_);
        return *this;
    }
    ~watched_fd();

    explicit operator bool() const noexcept { return state_ != nullptr; }
    operator sys::fd_view() const noexcept { return {raw()}; }
    int raw() const noexcept;

    // These return false if the deadline came first. Closing the descriptor wakes them.
    task<bool> readable(deadline until = never);
    task<bool> writable(deadline until = never);
    void wake_waiters();

    // Called once, and never after the descriptor is closed. An empty function withdraws it.
    void when_readable(std::function<void()> callback);
    void when_writable(std::function<void()> callback);
    void when_broken(std::function<void()> callback);

private:
    struct state;
    std::shared_ptr<state> state_;
};

}  // namespace sbx::io

#pragma once

#include "sbx/keeper/messages.hpp"
#include "sbx/sys/fd.hpp"

#include <functional>

// What the server, the helper and the keepers all need as parents.
namespace sbx::keeper {

// Blocks SIGCHLD, and gives a non-blocking descriptor that reads it.
sys::unique_fd watch_children();

// Orphans among this process's descendants become its children. Older gVisor and emulators refuse.
bool adopt_orphans() noexcept;

enum class on_stop : std::uint8_t { leave_it, report_it };

// Reaps without waiting, and calls `ended` for each child. Returns whether any child remains.
bool reap_children(on_stop stops, const std::function<void(pid_t, const exit_status&)>& ended);

struct wake_up {
    bool message = false;
    bool child = false;
    bool guarded_call = false;
};

// Sleeps until a message, SIGCHLD or a call arrives, or the time is up. A negative descriptor is ignored.
wake_up wait_for_work(sys::fd_view socket, sys::fd_view child_signals, int timeout_ms = -1,
                      sys::fd_view guarded_calls = {-1});

}  // namespace sbx::keeper

#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/keeper/messages.hpp"
#include "sbx/sys/process_handle.hpp"

#include <atomic>
#include <exception>
#include <optional>

namespace sbx::process {

// What the server knows of a command's first process. The keeper's reports fill it in.
struct child {
    keeper::mark mark = 0;
    pid_t host_pid = 0;     // Set once it is born.
    pid_t visible_pid = 0;  // As its own sandbox sees it.
    sys::process_handle handle;
    std::optional<keeper::started> start;
    std::optional<keeper::exit_status> exit;
    std::exception_ptr refusal;  // It was never born, and trying again would not help.
    bool keeper_lost = false;
    // Its keeper had no process when it came, and has been sent no command since. Workers read it.
    std::atomic<bool> is_alone = false;
    io::event changed;
};

}  // namespace sbx::process

#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/keeper/messages.hpp"

#include <exception>
#include <optional>

namespace sbx::process {

// What the server knows of a command's first process. The keeper's reports fill it in.
struct child {
    keeper::mark mark = 0;
    pid_t host_pid = 0;     // Set once it is born.
    pid_t visible_pid = 0;  // As its own sandbox sees it.
    std::optional<keeper::started> start;
    std::optional<keeper::exit_status> exit;
    std::exception_ptr refusal;  // It was never born, and trying again would not help.
    bool keeper_lost = false;
    io::event changed;
};

}  // namespace sbx::process

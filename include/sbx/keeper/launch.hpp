#pragma once

#include "sbx/confine/confinement.hpp"
#include "sbx/keeper/messages.hpp"
#include "sbx/sys/fd.hpp"

#include <span>

namespace sbx::keeper {

struct launched {
    pid_t pid = -1;  // Set whenever a child was made, even one that failed: it must be reaped.
    started outcome;
};

// Starts one command with vfork, and returns once it has called exec or given up.
launched launch(const spawn& wanted, std::span<const sys::unique_fd> fds,
                const confine::confinement& confined, sys::fd_view server);

}  // namespace sbx::keeper

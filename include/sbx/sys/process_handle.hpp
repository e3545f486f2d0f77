#pragma once

#include "sbx/sys/fd.hpp"

namespace sbx::sys {

// Stays with one process, whoever gets its number later. Where the kernel has no pidfd to give, as
// under gVisor, it has only the number. Each call returns whether a process took the signal.
class process_handle {
public:
    process_handle() noexcept = default;
    explicit process_handle(pid_t pid) noexcept;

    bool signal(int number) const noexcept;

    // The process group that it leads.
    bool signal_group(int number) const noexcept;

    // Becomes readable once it has ended, and has let go of all that it held. May be empty.
    unique_fd into_descriptor() && noexcept { return std::move(held_); }

private:
    pid_t pid_ = 0;
    unique_fd held_;
};

}  // namespace sbx::sys

#pragma once

#include "sbx/sys/procfs.hpp"

#include <cstdint>

// A mark tells one command's descendants from all others. It is their hard RLIMIT_LOCKS, which the
// kernel no longer uses, and which survives setuid, setsid and exec.
namespace sbx::keeper {

using mark = std::uint64_t;

// The marks of one sandbox share their upper half.
class mark_series {
public:
    mark_series();
    mark next() noexcept { return prefix_ | ++count_; }

    // 0 if the process has none of this series.
    mark mark_of(pid_t pid, const std::optional<sys::process_stat>& stat) const;

private:
    mark prefix_;
    std::uint32_t count_ = 0;
};

// Safe in a vfork child.
void set_own_mark(mark id) noexcept;

}  // namespace sbx::keeper

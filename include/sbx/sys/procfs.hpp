#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

// Reads /proc. A process that has gone gives nothing; running out of descriptors throws, so that it
// is never mistaken for that.
namespace sbx::sys {

struct process_stat {
    pid_t parent = 0;
    pid_t session = 0;
    bool dead = false;  // A zombie with no thread left.
    bool has_called_exec = false;
    std::chrono::milliseconds own_cpu{};
    std::chrono::milliseconds reaped_cpu{};
    std::uint64_t start_ticks = 0;  // With its pid, this names it for good.
    std::uint64_t soft_rss_limit = 0;
};

struct process_owner {
    uid_t uid = 0;
    std::size_t threads = 0;
};

std::optional<process_stat> read_stat(pid_t pid);
std::optional<process_owner> read_owner(pid_t pid);
std::optional<std::uint64_t> read_hard_lock_limit(pid_t pid);
std::size_t count_tasks_of(uid_t uid);

// Who is whose child, oldest first. Where the kernel keeps no such lists, as under gVisor, each object
// reads every process once.
class child_lists {
public:
    std::vector<pid_t> of(pid_t parent);

    // Quickly, and the youngest first: each child of these with its parent, or else every process with 0.
    std::vector<std::pair<pid_t, pid_t>> candidates(std::span<const pid_t> parents);

private:
    std::optional<std::map<pid_t, std::vector<pid_t>>> scanned_;
};

// Anonymous and shared memory, in bytes. The first is cheap and counts shared pages in full; the
// second divides them among their users, and needs the rights of the process's owner.
std::uint64_t resident_memory(pid_t pid);
std::optional<std::uint64_t> proportional_memory(pid_t pid);

std::uint64_t peak_resident_kb(pid_t pid);

// Whether they are one address space, as after vfork.
bool share_memory(pid_t parent, pid_t child);

}  // namespace sbx::sys

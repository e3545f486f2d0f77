#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

// Reads /proc. A process that has gone gives nothing; running out of descriptors throws, so that it
// is never mistaken for that.
namespace sbx::sys {

struct process_stat {
    pid_t pid = 0;
    pid_t parent = 0;
    pid_t session = 0;
    bool dead = false;  // A zombie with no thread left.
    std::chrono::milliseconds own_cpu{};
    std::chrono::milliseconds reaped_cpu{};
};

struct process_owner {
    uid_t uid = 0;
    std::size_t threads = 0;
};

std::vector<pid_t> list_processes();
std::optional<process_stat> read_stat(pid_t pid);
std::optional<process_owner> read_owner(pid_t pid);
std::optional<std::uint64_t> read_hard_lock_limit(pid_t pid);

// Parents come before their children. `root` itself is left out.
std::vector<process_stat> descendants_of(pid_t root);

// Much cheaper than `descendants_of`, since it opens nothing of the other processes.
std::map<uid_t, std::vector<pid_t>> processes_of(const std::set<uid_t>& uids);
std::size_t count_tasks_of(uid_t uid);

// Anonymous and shared memory, in bytes. The first is cheap and counts shared pages in full; the
// second divides them among their users, and needs the rights of the process's owner.
std::uint64_t resident_memory(pid_t pid);
std::optional<std::uint64_t> proportional_memory(pid_t pid);

}  // namespace sbx::sys

#pragma once

#include "sbx/sys/procfs.hpp"

#include <functional>
#include <set>
#include <vector>

namespace sbx::sys {

// Some of the children of some parents, with all that descend from them. Orphans pass to a subreaper,
// so with that among the parents no process can leave the tree. This is the only search for processes.
class process_tree {
public:
    // Is asked about each child of the parents. Its `stat` is empty where `hidepid` hides it.
    using selector = std::function<bool(pid_t parent, pid_t child, const std::optional<process_stat>& stat)>;
    static bool every_child(pid_t, pid_t, const std::optional<process_stat>&) { return true; }

    // A parent that can die comes before the one that would adopt its children.
    process_tree(std::vector<pid_t> parents, selector wanted)
        : parents_{std::move(parents)}, wanted_{std::move(wanted)} {}

    // Parents come before their children.
    std::vector<pid_t> list();

    // Returns whether it may have a live process: one took the signal, or one ended during the search
    // and may have left a child. For SIGKILL all are stopped first, so none can fork or react.
    bool signal(int number);

    // What the processes that were signalled had used.
    std::chrono::milliseconds cpu() const noexcept { return cpu_; }
    std::uint64_t max_rss_kb() const noexcept { return max_rss_kb_; }

private:
    struct member {
        pid_t parent;
        pid_t pid;
    };
    class search;

    std::vector<pid_t> parents_;
    selector wanted_;
    std::set<std::pair<pid_t, std::uint64_t>> known_;  // Once signalled, they stay members as orphans.
    std::set<pid_t> zombies_;                          // Their children have been adopted and found.
    std::chrono::milliseconds cpu_{};
    std::uint64_t max_rss_kb_ = 0;
};

}  // namespace sbx::sys

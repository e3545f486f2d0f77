#include "sbx/sys/process_tree.hpp"

#include "sbx/sys/process_handle.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ranges>

namespace sbx::sys {

// One pass over the tree.
class process_tree::search {
public:
    enum class mode : std::uint8_t { look, stop_each };

    search(process_tree& tree, mode how) : tree_{tree}, how_{how} {
        // A process that forks and exits hands its child up to a parent, which must then be read again.
        for (int rounds_left = how == mode::look ? 0 : 100;
             add_new_branches(rounds_left > 0) && rounds_left > 0; --rounds_left)
            children_ = {};
    }

    // A process that has taken over a member's number has another parent, and is left alone.
    bool signal(const member& one, int number) {
        const process_handle held{one.pid};
        const std::optional<process_stat> stat = read_stat(one.pid);
        const bool is_ours =
            stat ? stat->parent == one.parent || std::ranges::contains(tree_.parents_, stat->parent)
                 : std::ranges::contains(children_.of(one.parent), one.pid);
        if (is_ours && stat && number != SIGSTOP) {
            tree_.known_.emplace(one.pid, stat->start_ticks);
            cpu += stat->own_cpu + stat->reaped_cpu;
        }
        const bool has_ended = stat ? stat->dead && tree_.zombies_.insert(one.pid).second : !is_ours;
        saw_an_end = saw_an_end || has_ended;
        return is_ours && !(stat && stat->dead) && held.signal(number);
    }

    std::vector<member> members;
    std::chrono::milliseconds cpu{};
    bool saw_an_end = false;

private:
    bool add_new_branches(bool may_hurry) {
        bool found = false;
        for (const auto [listed_under, child] : children_.candidates(tree_.parents_)) {
            if (seen_.contains(child)) continue;
            const std::optional<process_stat> stat = read_stat(child);
            const pid_t parent = stat ? stat->parent : listed_under;
            if (stat && !std::ranges::contains(tree_.parents_, parent)) continue;
            seen_.insert(child);
            const bool is_wanted = (stat && tree_.known_.contains({child, stat->start_ticks})) ||
                                   tree_.wanted_(parent, child, stat);
            const bool is_gone = (!is_wanted || !stat) && ::kill(child, 0) < 0 && errno == ESRCH;
            const bool is_zombie = is_wanted && stat && stat->dead;
            if (is_wanted && !is_gone) members.push_back({parent, child});
            if (is_wanted && !is_gone && !is_zombie) descend_from_last();
            saw_an_end = saw_an_end || is_gone;
            found = found || is_wanted || is_gone;
            if (may_hurry && (is_gone || is_zombie)) break;  // Its child will be next.
        }
        return found;
    }

    void descend_from_last() {
        for (std::size_t i = members.size() - 1; i < members.size(); ++i) {
            const member one = members[i];
            if (how_ == mode::stop_each) signal(one, SIGSTOP);
            for (const pid_t child : children_.of(one.pid)) {
                if (seen_.insert(child).second) members.push_back({one.pid, child});
            }
        }
    }

    process_tree& tree_;
    mode how_;
    child_lists children_;
    std::set<pid_t> seen_;
};

std::vector<pid_t> process_tree::list() {
    const search found{*this, search::mode::look};
    return found.members | std::views::transform(&member::pid) | std::ranges::to<std::vector>();
}

bool process_tree::signal(int number) {
    search found{*this, number == SIGKILL ? search::mode::stop_each : search::mode::look};
    // Children first, so that each still has the parent that it was found under.
    if (number == SIGKILL) std::ranges::reverse(found.members);
    bool reached = false;
    for (const member& one : found.members) {
        max_rss_kb_ = std::max(max_rss_kb_, peak_resident_kb(one.pid));
        reached = found.signal(one, number) || reached;
    }
    cpu_ = std::max(cpu_, found.cpu);
    return reached || found.saw_an_end;
}

}  // namespace sbx::sys

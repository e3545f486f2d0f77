// Which processes are a sandbox's, and which are one command's.
#include "sbx/io/workers.hpp"
#include "sbx/process/keeper_slot.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"

#include <unistd.h>

#include <csignal>

namespace sbx::process {
namespace {

constexpr pid_t init = 1;

}  // namespace

task<bool> signal_tree(sys::process_tree& tree, int number) {
    try {
        co_return co_await io::offload([&] { return tree.signal(number); }, io::lane::kills);
    } catch (const std::exception& error) {
        log::debug("cannot search for processes yet: {}", error.what());
    }
    co_return true;
}

// A keeper that has ended is among them: its socket closes before its children pass to the server.
std::vector<pid_t> keeper_slot::adopters() const {
    std::vector<pid_t> pids;
    if (link_ && link_->is_ready()) pids.push_back(link_->pid());
    pids.push_back(::getpid());
    if (!parent_.adopts_orphans() && pids.back() != init) pids.push_back(init);
    return pids;
}

sys::process_tree keeper_slot::tree_of(std::shared_ptr<const child> leader) const {
    const pid_t session = leader->exit ? 0 : leader->host_pid;  // Afterwards the number can be anyone's.
    return {adopters(), [leader, session, marks = marks_, keeper = keeper_pid()](pid_t parent, pid_t pid,
                                                                                 const auto& stat) {
                if (const keeper::mark found = marks.mark_of(pid, stat); found != 0)
                    return found == leader->mark;
                // It has lost its mark, as pam_limits makes it under sudo.
                return (keeper != 0 && parent == keeper && leader->is_alone) ||
                       (parent != init && session != 0 && stat && stat->session == session);
            }};
}

sys::process_tree keeper_slot::whole_tree() const {
    // Only the death of a keeper gives the server an orphan that it can claim without a mark.
    const bool claims_orphans = left_orphans_ && parent_.adopts_orphans();
    return {adopters(), [marks = marks_, keeper = keeper_pid(), uid = own_uid_, claims_orphans,
                         spared = claims_orphans ? parent_.own_processes() : std::set<pid_t>{}](
                            pid_t parent, pid_t pid, const auto& stat) {
                if ((keeper != 0 && parent == keeper) || marks.mark_of(pid, stat) != 0) return true;
                if (!claims_orphans || spared.contains(pid)) return false;
                return uid ? sys::read_owner(pid).value_or(sys::process_owner{}).uid == uid
                           : parent == ::getpid();
            }};
}

task<bool> keeper_slot::signal_all(int number) {
    sys::process_tree everything = whole_tree();
    co_return co_await signal_tree(everything, number);
}

task<> keeper_slot::kill_all() {
    const io::deadline give_up = io::after(10s);
    for (io::clock::duration pause = 1ms; co_await signal_all(SIGKILL);
         pause = std::min<io::clock::duration>(2 * pause, 100ms)) {
        if (io::clock::now() >= give_up)
            sys::fail(sys::cause::exhausted, "some processes of the sandbox do not end");
        co_await io::sleep_for(pause);
    }
}

}  // namespace sbx::process

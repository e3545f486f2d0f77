#include "sbx/process/sweeper.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/sys/procfs.hpp"
#include "sbx/sys/random.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>

namespace sbx::process {
namespace {

std::vector<sys::process_stat> candidates_for(const std::vector<process_tree>& trees) {
    std::set<uid_t> uids;
    for (const process_tree& tree : trees) {
        if (!tree.uid) return sys::descendants_of(::getpid());
        uids.insert(*tree.uid);
    }
    std::vector<sys::process_stat> found;
    for (const auto& [uid, pids] : sys::processes_of(uids)) {
        for (const pid_t pid : pids) {
            if (const auto stat = sys::read_stat(pid)) found.push_back(*stat);
        }
    }
    return found;
}

// The live members of each tree, by its mark, with parents before their children.
std::map<keeper::mark, std::vector<pid_t>> find_members(const std::vector<process_tree>& trees) {
    std::map<keeper::mark, std::vector<pid_t>> members;
    std::map<pid_t, keeper::mark> by_session;
    for (const process_tree& tree : trees) {
        members.try_emplace(tree.mark);
        if (tree.session != 0) by_session[tree.session] = tree.mark;
    }
    std::vector<std::pair<sys::process_stat, keeper::mark>> matched;
    std::multimap<pid_t, sys::process_stat> unmatched_children;
    for (const sys::process_stat& process : candidates_for(trees)) {
        const auto session = by_session.find(process.session);
        const keeper::mark mark = session != by_session.end()
                                      ? session->second
                                      : sys::read_hard_lock_limit(process.pid).value_or(0);
        if (members.contains(mark)) {
            matched.emplace_back(process, mark);
        } else {
            unmatched_children.emplace(process.parent, process);
        }
    }
    for (std::size_t i = 0; i < matched.size(); ++i) {
        const auto [process, mark] = matched[i];
        if (!process.dead) members[mark].push_back(process.pid);
        while (const auto child = unmatched_children.extract(process.pid))
            matched.emplace_back(child.mapped(), mark);
    }
    return members;
}

}  // namespace

keeper::mark new_mark() {
    return (sys::random_number() >> 3) | (1ULL << 61);
}

task<std::size_t> sweeper::signal(process_tree tree, int number) {
    request asked{tree, number};
    waiting_.push_back(&asked);
    if (!std::exchange(serving_, true)) io::spawn("sweeper", serve());
    co_await served_.wait_for([&] { return asked.done; });
    co_return asked.reached;
}

task<> sweeper::serve() {
    while (!waiting_.empty()) {
        const std::vector<request*> batch = std::exchange(waiting_, {});
        co_await io::offload([&] { sweep(batch); }, io::lane::processes);
        for (request* asked : batch) asked->done = true;
        served_.notify();
    }
    serving_ = false;
}

void sweeper::sweep(const std::vector<request*>& batch) {
    std::map<keeper::mark, std::vector<pid_t>> members;
    try {
        std::vector<process_tree> trees;
        for (const request* asked : batch) trees.push_back(asked->tree);
        members = find_members(trees);
    } catch (const std::exception& error) {
        log::debug("cannot search for processes yet: ", error.what());
    }
    for (request* asked : batch) {
        const auto found = members.find(asked->tree.mark);
        const bool searched = found != members.end();
        // The whole group in one step, so that a shell has no time to react to its child's death.
        if (asked->tree.session != 0 && (asked->signal == SIGKILL || !searched))
            ::kill(-asked->tree.session, asked->signal);
        // A search that failed has not shown that nothing is left, so the caller will ask again.
        asked->reached =
            searched ? std::ranges::count_if(found->second,
                                             [&](pid_t pid) { return ::kill(pid, asked->signal) == 0; })
                     : 1;
    }
}

}  // namespace sbx::process

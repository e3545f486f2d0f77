#include "sbx/sandbox/memory.hpp"

#include "sbx/sys/identity.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/sys/procfs.hpp"

#include <algorithm>
#include <csignal>
#include <ranges>

namespace sbx::sandbox {
namespace {

constexpr auto shortest_interval = 50ms;
constexpr auto longest_interval = 1s;
constexpr std::uint64_t noticeable_bytes = 4 << 20;

struct consumer {
    pid_t pid;
    std::uint64_t bytes;
    keeper::mark mark;
};

struct findings {
    std::uint64_t total_bytes = 0;
    std::map<uid_t, std::vector<consumer>> over_limit;
};

std::uint64_t share_of(pid_t pid, uid_t uid) {
    const sys::acting_as owner{uid};
    if (const auto bytes = sys::proportional_memory(pid)) return *bytes;
    return sys::resident_memory(pid);  // It has made itself undumpable.
}

findings look(const std::map<uid_t, std::uint64_t>& limits) {
    findings found;
    const auto uids = std::views::keys(limits);
    for (const auto& [uid, pids] : sys::processes_of({uids.begin(), uids.end()})) {
        std::uint64_t bytes = 0;
        for (const pid_t pid : pids) bytes += sys::resident_memory(pid);
        found.total_bytes += bytes;
        if (bytes <= limits.at(uid)) continue;
        // That counted pages shared by a fork once for each process. Confirm before killing.
        std::vector<consumer> consumers;
        bytes = 0;
        for (const pid_t pid : pids)
            bytes +=
                consumers.emplace_back(pid, share_of(pid, uid), sys::read_hard_lock_limit(pid).value_or(0))
                    .bytes;
        if (bytes > limits.at(uid)) found.over_limit[uid] = std::move(consumers);
    }
    return found;
}

// Kills the largest running commands and stray processes, until the rest fit.
void relieve(const member& who, const std::vector<consumer>& consumers) {
    struct group {
        std::shared_ptr<process::command> command;
        std::vector<pid_t> pids;
        std::uint64_t bytes = 0;
    };
    std::map<keeper::mark, group> groups;
    for (const auto& entry : who.box->commands().all()) {
        if (!entry->run->record()) groups[entry->run->mark()].command = entry->run;
    }
    std::uint64_t total = 0;
    for (const consumer& process : consumers) {
        const auto known = groups.find(process.mark);
        group& owner = known != groups.end() && known->second.command ? known->second : groups[process.pid];
        owner.pids.push_back(process.pid);
        owner.bytes += process.bytes;
        total += process.bytes;
    }
    const std::uint64_t limit = who.chosen->max_mem_mb;
    while (total > limit << 20) {
        const auto largest = groups.extract(
            std::ranges::max_element(groups, {}, [](const auto& one) { return one.second.bytes; }));
        const group& victim = largest.mapped();
        const std::string why =
            text::cat("out of memory: the sandbox used ", total >> 20, " MiB, and max_mem_mb is ", limit);
        log::warn("sandbox ", who.id, ": killing ", victim.command ? "a command" : "a stray process", ": ",
                  why);
        if (victim.command) {
            victim.command->stop(process::exit_reason::out_of_memory,
                                 text::cat("sbx-server: killed, ", why, "\n"));
            victim.command->signal(SIGKILL);
        }
        for (const pid_t pid : victim.pids) {
            if (const auto owner = sys::read_owner(pid); owner && owner->uid == who.uid) ::kill(pid, SIGKILL);
        }
        total -= victim.bytes;
    }
}

}  // namespace

task<usage> measure(const member& who) {
    const auto add_up = [uid = who.uid, keeper = who.box->keeper().keeper_pid()] {
        const auto reaped_cpu = [keeper] {
            return sys::read_stat(keeper).value_or(sys::process_stat{}).reaped_cpu;
        };
        usage used;
        used.cpu = reaped_cpu();
        auto found = sys::processes_of({uid});
        for (const pid_t pid : found[uid]) {
            const auto stat = sys::read_stat(pid);
            if (!stat) continue;
            used.cpu += stat->own_cpu + stat->reaped_cpu;
            used.memory_bytes += share_of(pid, uid);
            used.processes += stat->dead ? 0 : 1;
        }
        used.cpu = std::max(used.cpu, reaped_cpu());  // A command may have ended between the two looks.
        return used;
    };
    return io::offload(add_up, io::lane::processes);
}

void memory_guard::wake() {
    woken_ = true;
    if (resting_) activity_.notify();
    if (!std::exchange(watching_, true)) io::spawn("memory guard", watch());
}

task<bool> memory_guard::sample() {
    std::map<uid_t, std::uint64_t> limits;
    std::map<uid_t, std::shared_ptr<member>> active;
    for (const auto& [id, who] : watched_) {
        if (!who->box->keeper().has_processes()) continue;
        limits[who->uid] = who->chosen->max_mem_mb << 20;
        active[who->uid] = who;
    }
    if (active.empty()) co_return false;
    const findings found = co_await io::offload([&] { return look(limits); }, io::lane::processes);
    for (const auto& [uid, consumers] : found.over_limit) {
        if (!active[uid]->box->is_closed()) relieve(*active[uid], consumers);
    }
    const bool changed = std::max(found.total_bytes, last_total_) - std::min(found.total_bytes, last_total_) >
                         noticeable_bytes;
    if (changed) last_total_ = found.total_bytes;
    woken_ = woken_ || changed || !found.over_limit.empty();
    co_return true;
}

task<> memory_guard::watch() {
    io::clock::duration interval = shortest_interval;
    io::clock::duration cost{};
    for (bool active = true; active || woken_;) {
        interval = std::exchange(woken_, false)
                       ? shortest_interval
                       : std::min<io::clock::duration>(interval * 5 / 4, longest_interval);
        // Sampling takes at most a twentieth of one core.
        const io::deadline next = io::after(interval);
        co_await io::sleep_for(std::max<io::clock::duration>(shortest_interval, 20 * cost));
        resting_ = true;
        if (!woken_ && io::clock::now() < next && co_await activity_.wait(next))
            co_await io::sleep_for(shortest_interval);
        resting_ = false;
        const io::deadline began = io::clock::now();
        try {
            active = co_await sample();
        } catch (const std::exception& error) {
            log::debug("memory guard: ", error.what());
        }
        cost = std::min<io::clock::duration>(io::clock::now() - began, 100ms);
    }
    watching_ = false;
}

}  // namespace sbx::sandbox

#include "sbx/sandbox/memory.hpp"

#include "sbx/sys/identity.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/sys/process_tree.hpp"

#include <algorithm>
#include <csignal>

namespace sbx::sandbox {
namespace {

constexpr auto shortest_interval = 50ms;
constexpr auto max_interval = 1s;
constexpr std::uint64_t noticeable_bytes = 4 << 20;

struct consumer {
    pid_t pid;
    sys::process_stat stat;
    std::uint64_t bytes = 0;
    keeper::mark mark = 0;
};

// A sandbox, as a worker may see it.
struct subject {
    uid_t uid;
    pid_t keeper;
    keeper::mark_series marks;
    std::uint64_t limit_bytes;
    std::uint64_t resident_bytes = 0;
    std::vector<consumer> over_limit;
};

std::vector<pid_t> processes_under(pid_t keeper) {
    return sys::process_tree{{keeper}, sys::process_tree::every_child}.list();
}

std::uint64_t share_of(pid_t pid, uid_t uid) {
    const sys::acting_as owner{uid};
    if (const auto bytes = sys::proportional_memory(pid)) return *bytes;
    return sys::resident_memory(pid);  // It has made itself undumpable.
}

// Each page is counted once, although the processes are read one after another.
std::vector<consumer> weigh(const std::vector<pid_t>& pids, uid_t uid) {
    std::vector<consumer> found;
    for (const pid_t pid : pids) {
        const auto stat = sys::read_stat(pid);
        if (!stat) continue;
        const bool borrows = !stat->has_called_exec && sys::share_memory(stat->parent, pid);
        found.push_back({pid, *stat, borrows ? 0 : share_of(pid, uid)});
    }
    // One that has left its memory meanwhile raised the shares of those that were read after it.
    for (consumer& one : found) {
        const auto now = sys::read_stat(one.pid);
        const bool has_left = !now || now->has_called_exec != one.stat.has_called_exec;
        one.bytes = has_left ? 0 : std::min(one.bytes, sys::resident_memory(one.pid));
    }
    return found;
}

void look_at(subject& one) {
    const std::vector<pid_t> pids = processes_under(one.keeper);
    for (const pid_t pid : pids) one.resident_bytes += sys::resident_memory(pid);
    if (one.resident_bytes <= one.limit_bytes) return;
    // That counted pages shared by a fork once for each process. Confirm before killing.
    std::vector<consumer> consumers = weigh(pids, one.uid);
    std::uint64_t bytes = 0;
    for (consumer& process : consumers) {
        bytes += process.bytes;
        process.mark = one.marks.mark_of(process.pid, process.stat);
    }
    if (bytes > one.limit_bytes) one.over_limit = std::move(consumers);
}

void kill_stray(const consumer& process) {
    const sys::process_handle held{process.pid};
    const auto now = sys::read_stat(process.pid);
    if (now && now->start_ticks == process.stat.start_ticks) held.signal(SIGKILL);
}

// Kills the largest running commands and stray processes, until the rest fit.
void kill_largest(const member& who, const std::vector<consumer>& consumers) {
    struct group {
        std::shared_ptr<process::command> command;
        const consumer* stray = nullptr;
        std::uint64_t bytes = 0;
    };
    std::map<keeper::mark, group> groups;
    for (const auto& entry : who.box->commands().all()) {
        if (entry->run->is_running()) groups[entry->run->mark()].command = entry->run;
    }
    std::uint64_t total = 0;
    for (const consumer& process : consumers) {
        const auto known = groups.find(process.mark);
        group& owner = known != groups.end() && known->second.command ? known->second : groups[process.pid];
        owner.stray = &process;
        owner.bytes += process.bytes;
        total += process.bytes;
    }
    const std::uint64_t limit = who.chosen->max_mem_mb;
    while (total > limit << 20) {
        const auto largest = groups.extract(
            std::ranges::max_element(groups, {}, [](const auto& one) { return one.second.bytes; }));
        const group& victim = largest.mapped();
        const std::string why =
            fmt::format("out of memory: the sandbox used {} MiB, and max_mem_mb is {}", total >> 20, limit);
        log::warn("sandbox {}: killing {}: {}", who.id, victim.command ? "a command" : "a stray process",
                  why);
        if (victim.command) {
            victim.command->stop(process::exit_reason::out_of_memory,
                                 fmt::format("sbx-server: killed, {}\n", why));
        } else {
            kill_stray(*victim.stray);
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
        for (const consumer& process : weigh(processes_under(keeper), uid)) {
            used.cpu += process.stat.own_cpu + process.stat.reaped_cpu;
            used.memory_bytes += process.bytes;
            used.processes += process.stat.dead ? 0 : 1;
        }
        used.cpu = std::max(used.cpu, reaped_cpu());  // A command may have ended between the two looks.
        return used;
    };
    return io::offload(add_up, io::lane::samples);
}

void memory_guard::wake() {
    woken_ = true;
    if (resting_) activity_.notify();
    if (!std::exchange(watching_, true)) io::spawn("memory guard", watch());
}

task<bool> memory_guard::sample() {
    std::vector<std::shared_ptr<member>> active;
    std::vector<subject> subjects;
    for (const auto& [id, who] : watched_) {
        process::keeper_slot& keeper = who->box->keeper();
        if (!keeper.has_processes()) continue;
        active.push_back(who);
        subjects.push_back({.uid = who->uid,
                            .keeper = keeper.keeper_pid(),
                            .marks = keeper.marks(),
                            .limit_bytes = who->chosen->max_mem_mb << 20});
    }
    if (active.empty()) co_return false;
    std::uint64_t total = 0;
    // Each is dealt with before the next is read, which can take seconds.
    for (std::size_t next = 0; next < subjects.size();) {
        co_await io::offload(
            [&] {
                do {
                    look_at(subjects[next]);
                    total += subjects[next].resident_bytes;
                } while (subjects[next++].over_limit.empty() && next < subjects.size());
            },
            io::lane::samples);
        const std::vector<consumer>& consumers = subjects[next - 1].over_limit;
        if (consumers.empty() || active[next - 1]->box->is_closed()) continue;
        kill_largest(*active[next - 1], consumers);
        woken_ = true;
    }
    if (std::max(total, last_total_) - std::min(total, last_total_) > noticeable_bytes) {
        last_total_ = total;
        woken_ = true;
    }
    co_return true;
}

task<> memory_guard::watch() {
    io::clock::duration interval = shortest_interval;
    io::clock::duration cost{};
    for (bool active = true; active || woken_;) {
        interval = std::exchange(woken_, false)
                       ? shortest_interval
                       : std::min<io::clock::duration>(interval * 5 / 4, max_interval);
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
            log::debug("memory guard: {}", error.what());
        }
        cost = std::min<io::clock::duration>(io::clock::now() - began, 100ms);
    }
    watching_ = false;
}

}  // namespace sbx::sandbox

#include "sbx/process/supervisor.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/keeper/children.hpp"
#include "sbx/keeper/helper.hpp"
#include "sbx/keeper/sysv.hpp"
#include "sbx/keeper/wire.hpp"
#include "sbx/process/keeper_slot.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/log.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace sbx::process {

supervisor::supervisor(confine::host_policy host, std::size_t output_budget_bytes,
                       std::size_t memory_budget_bytes)
    : budget{output_budget_bytes}, memory{std::make_shared<io::budget>(memory_budget_bytes)},
      host_{std::move(host)}, adopts_orphans_{keeper::adopt_orphans()} {
    child_signals_.add(SIGCHLD, io::asio::signal_set_base::flags::restart);
    start_helper(host_.kind);
    reap();
}

void supervisor::start_helper(confine::separation kind) {
    keeper::socket_pair pair = keeper::make_socket_pair();
    const pid_t pid = keeper::start_helper(pair.far_end);
    auto link = std::make_unique<channel>(
        std::move(pair.server_end), [](keeper::packet&) {},
        [] { log::warn("the helper has died; the next keeper starts another"); });
    confine::host_policy its_host = host_;
    its_host.kind = kind;
    link->send(std::make_shared<outgoing>(keeper::wire::encode(its_host)));
    helpers_[kind] = {std::move(link), pid};
}

void supervisor::ask_helper(confine::separation kind, const keeper::helper_request& request,
                            sys::unique_fd carried) {
    if (!helpers_.contains(kind) || !helpers_[kind].link->is_open()) start_helper(kind);
    auto message = std::make_shared<outgoing>(keeper::wire::encode(request));
    message->fds.push_back(std::move(carried));
    helpers_[kind].link->send(std::move(message));
}

sys::unique_fd supervisor::start_keeper(const confine::policy& wanted) {
    keeper::socket_pair pair = keeper::make_socket_pair();
    ask_helper(wanted.maps_ids ? confine::separation::own_ids : host_.kind, keeper::start_keeper{wanted},
               std::move(pair.far_end));
    return std::move(pair.server_end);
}

task<bool> supervisor::purge_once(keeper::purge_uid order, io::deadline until) {
    sys::pipe_ends finished = sys::make_pipe();
    sys::set_nonblocking(finished.read);
    ask_helper(host_.kind, order, std::move(finished.write));
    io::descriptor answer = io::watch(std::move(finished.read));
    char done = 0;
    co_return co_await io::readable(answer, until) && ::read(answer.native_handle(), &done, 1) == 1;
}

task<> supervisor::purge(keeper::purge_uid order) {
    const io::deadline give_up = io::after(10s);
    // A dying process can still make an object, so the last round is one that found no process.
    for (io::clock::duration pause = 500us;; pause = std::min<io::clock::duration>(2 * pause, 100ms)) {
        const bool had_processes = order.kills_processes && sys::has_processes(order.uid);
        if (!had_processes &&
            !co_await io::offload([&] { return keeper::has_sysv_objects({order.uid, order.since}); }))
            co_return;
        if (co_await purge_once(order, give_up) && !had_processes) co_return;
        if (io::clock::now() >= give_up)
            sys::fail(sys::cause::exhausted,
                      fmt::format("the processes or IPC objects of uid {} do not go", order.uid));
        co_await io::sleep_for(pause);
    }
}

task<bool> supervisor::signal_commands(int number) {
    std::vector<std::shared_ptr<keeper_slot>> busy;
    for (keeper_slot* slot : slots) {
        if (slot->may_have_processes()) busy.push_back(slot->shared_from_this());
    }
    bool reached = false;
    for (const auto& slot : busy) reached = co_await slot->signal_all(number) || reached;
    co_return reached;
}

std::set<pid_t> supervisor::own_processes() const {
    std::set<pid_t> pids = keeper_pids;
    for (const auto& [kind, one] : helpers_) pids.insert(one.pid);
    return pids;
}

void supervisor::reap() {
    child_signals_.async_wait([this](auto error, int /*number*/) {
        if (!error) reap();
    });
    keeper::reap_children(keeper::on_stop::report_it, [this](pid_t pid, const keeper::exit_status& how) {
        if (WIFSTOPPED(how.status)) {
            if (own_processes().contains(pid)) ::kill(pid, SIGCONT);
            return;
        }
        for (auto& [kind, one] : helpers_) {
            if (one.pid == pid) one.pid = 0;
        }
        const auto found = children.find(pid);
        if (const auto orphan = found == children.end() ? nullptr : found->second.lock()) {
            orphan->exit = how;
            orphan->changed.notify();
        }
    });
}

}  // namespace sbx::process

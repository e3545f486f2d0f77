#include "sbx/keeper/factory.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/confine/seccomp.hpp"
#include "sbx/confine/view.hpp"
#include "sbx/keeper/keeper.hpp"
#include "sbx/keeper/messages.hpp"
#include "sbx/keeper/packet.hpp"
#include "sbx/keeper/wire.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace sbx::keeper {
namespace {

constexpr std::chrono::milliseconds demand_window{100};

pid_t fork_into(int namespaces) {
    return namespaces == 0 ? ::fork()
                           : static_cast<pid_t>(::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0));
}

void refuse(sys::fd_view socket, const std::exception& reason) {
    send_packet(socket, wire::encode(report{refused{reason.what()}}));
}

}  // namespace

keeper_factory::keeper_factory(confine::host_policy host, sys::fd_view server_socket)
    : host_{std::move(host)}, server_socket_{server_socket} {}

int keeper_factory::patience_ms() const noexcept {
    return spare_ ? static_cast<int>(demand_window.count()) : -1;
}

// Done here, once, so that each keeper gets it for the price of a fork.
void keeper_factory::prepare_confinement() {
    if (!filtered_ && host_.kind != confine::separation::none) confine::seccomp::close_gaps(host_);
    filtered_ = true;
    if (system_ && !system_->is_stale()) return;
    rest();
    system_.reset();
    system_.emplace(confine::system_grants(host_));
}

void keeper_factory::start(const confine::policy& wanted, sys::unique_fd socket) {
    try {
        prepare_confinement();
        const sys::unique_fd spare = wanted.is_ordinary() ? std::move(spare_) : sys::unique_fd{};
        const sys::fd_view carried = socket;
        const int namespaces = confine::namespaces_for(wanted);
        const bool handed_over =
            spare && send_packet(spare, wire::encode(wanted), {&carried, 1}) == delivery::done;
        if (!handed_over &&
            sys::check(fork_into(namespaces), namespaces == 0 ? "start a keeper" : "make namespaces") == 0) {
            rest();
            take_over_socket(std::move(socket));
            become_keeper(wanted, std::nullopt);
        }
    } catch (const std::exception& reason) {
        return refuse(socket, reason);
    }
    socket = {};
    if (!wanted.is_ordinary() || host_.kind == confine::separation::none) return;
    const auto now = std::chrono::steady_clock::now();
    if (const auto last = std::exchange(last_start_, now); last && now - *last < demand_window) fork_spare();
}

void keeper_factory::take_over_socket(sys::unique_fd socket) const noexcept {
    ::prctl(PR_SET_NAME, "sbx-keeper");
    ::dup3(socket.raw(), server_socket_.raw, O_CLOEXEC);
}

void keeper_factory::fork_spare() noexcept try {
    socket_pair pair = make_socket_pair();
    const pid_t pid = ::fork();
    if (pid > 0) spare_ = std::move(pair.server_end);
    if (pid != 0) return;
    pair.server_end = {};
    take_over_socket(std::move(pair.far_end));
    wait_as_spare();
} catch (const std::exception&) {
    rest();  // The next keeper is forked on demand.
}

confine::groundwork keeper_factory::lay_groundwork(const confine::policy& wanted) {
    return confine::lay_groundwork(host_, wanted, std::move(system_).value());
}

void keeper_factory::wait_as_spare() noexcept try {
    confine::groundwork laid = lay_groundwork({});
    packet order;
    if (receive_packet(server_socket_, order) != delivery::done || order.fds.empty()) ::_exit(0);
    take_over_socket(std::move(order.fds[0]));
    become_keeper(wire::decode<confine::policy>(order.bytes), std::move(laid));
} catch (const std::exception&) {
    ::_exit(1);  // The server sees the socket close, and asks again.
}

void keeper_factory::become_keeper(const confine::policy& wanted,
                                   std::optional<confine::groundwork> laid) noexcept {
    try {
        if (!laid) laid = lay_groundwork(wanted);
        keep(server_socket_, confine::enter(host_, wanted, *std::move(laid)));
    } catch (const std::exception& reason) {
        refuse(server_socket_, reason);
    }
    ::_exit(0);
}

}  // namespace sbx::keeper

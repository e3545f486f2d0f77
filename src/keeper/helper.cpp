#include "sbx/keeper/helper.hpp"

#include "sbx/confine/seccomp.hpp"
#include "sbx/confine/view.hpp"
#include "sbx/keeper/children.hpp"
#include "sbx/keeper/keeper.hpp"
#include "sbx/keeper/packet.hpp"
#include "sbx/keeper/sysv.hpp"
#include "sbx/keeper/wire.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace sbx::keeper {
namespace {

constexpr sys::fd_view server_socket{3};

// Whatever the server inherited or left open must not reach a command.
void close_inherited_descriptors() {
    for (const std::string& name : sys::names_in("/proc/self/fd")) {
        const int raw = text::parse_integer<int>(name).value_or(0);
        if (raw > server_socket.raw) ::close(raw);
    }
    ::fcntl(server_socket.raw, F_SETFD, FD_CLOEXEC);
}

// Default dispositions, for commands to inherit. All signals are blocked, so that a command's
// `pkill` or `kill 0` ends nothing here.
void reset_signals() {
    const std::uint64_t all = ~std::uint64_t{0};
    const std::uint64_t default_action[4]{};
    // Raw calls, because libc keeps two signals for itself.
    ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, nullptr, sizeof all);
    for (int number = 1; number <= 64; ++number)
        ::syscall(SYS_rt_sigaction, number, default_action, nullptr, sizeof all);
}

pid_t fork_into(int namespaces) {
    return namespaces == 0 ? ::fork()
                           : static_cast<pid_t>(::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0));
}

void refuse(sys::fd_view socket, const std::exception& reason) {
    send_packet(socket, wire::encode(report{refused{reason.what()}}));
}

class helper {
public:
    explicit helper(confine::host_policy host) : host_{std::move(host)} {}

    void serve() {
        for (packet received;; received = {}) {
            const wake_up woken = wait_for_work(server_socket, child_signals_);
            if (woken.child) reap_keepers();
            if (!woken.message) continue;
            if (receive_packet(server_socket, received) == delivery::closed) return;
            if (received.fds.empty()) continue;  // The server sees the other end close, and tries again.
            std::visit([&](const auto& wanted) { handle(wanted, received.fds[0]); },
                       wire::decode<helper_request>(received.bytes));
        }
    }

private:
    static void reap_keepers() {
        reap_children(on_stop::report_it, [](pid_t pid, const exit_status& how) {
            if (WIFSTOPPED(how.status)) ::kill(pid, SIGCONT);
        });
    }

    // Done here, once, so that each keeper gets it for the price of a fork.
    void prepare_confinement() {
        if (!filtered_ && host_.kind != confine::separation::none) confine::seccomp::close_gaps(host_.kind);
        filtered_ = true;
        if (system_ && system_->is_stale()) system_.reset();
        if (!system_) system_.emplace(confine::system_grants(host_));
    }

    void handle(const start_keeper& wanted, sys::fd_view socket) try {
        prepare_confinement();
        const int namespaces = confine::namespaces_for(wanted.policy);
        if (sys::check(fork_into(namespaces), namespaces == 0 ? "start a keeper" : "make namespaces") == 0)
            become_keeper(wanted.policy, socket);
    } catch (const std::exception& reason) {
        refuse(socket, reason);
    }

    [[noreturn]] void become_keeper(const confine::policy& wanted, sys::fd_view socket) noexcept {
        ::prctl(PR_SET_NAME, "sbx-keeper");
        ::dup3(socket.raw, server_socket.raw, O_CLOEXEC);
        ::close(socket.raw);
        try {
            const confine::confinement confined = confine::enter(host_, wanted, *system_);
            system_.reset();  // Or every command would copy and close these descriptors.
            keep(server_socket, child_signals_, confined);
        } catch (const std::exception& reason) {
            refuse(server_socket, reason);
        }
        ::_exit(0);
    }

    // One at a time, because two killers share the spare uid and would kill each other.
    static void handle(const purge_uid& wanted, sys::fd_view answer) {
        const pid_t killer = ::fork();
        if (killer != 0) {
            if (killer > 0) ::waitpid(killer, nullptr, 0);
            return;
        }
        if (const auto fenced = confine::fence::of_uid(wanted.uid, wanted.spare)) {
            fenced->kill_everything_inside();
            remove_sysv_objects(wanted.uid);
            ::_exit(::write(answer.raw, "!", 1) == 1 ? 0 : 1);
        }
        ::_exit(1);
    }

    confine::host_policy host_;
    sys::unique_fd child_signals_ = signal_descriptor({SIGCHLD});
    std::optional<confine::tree_grants> system_;
    bool filtered_ = false;
};

}  // namespace

pid_t start_helper(sys::fd_view far_end) {
    posix_spawn_file_actions_t actions{};
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, far_end.raw, server_socket.raw);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    std::string name{helper_name};
    char* const argv[] = {name.data(), nullptr};
    char* const no_environment[] = {nullptr};
    pid_t pid = 0;
    const int error = ::posix_spawn(&pid, "/proc/self/exe", &actions, nullptr, argv, no_environment);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0)
        sys::fail(sys::cause::exhausted,
                  sys::system_failure(error, "start the helper", "/proc/self/exe").what());
    return pid;
}

int run_helper() {
    reset_signals();
    ::setsid();  // Out of reach of the terminal's Ctrl-C.
    ::prctl(PR_SET_NAME, helper_name.data());
    ::prctl(PR_SET_DUMPABLE, 0);
    close_inherited_descriptors();
    packet first;
    if (receive_packet(server_socket, first) != delivery::done) return 1;
    helper{wire::decode<confine::host_policy>(first.bytes)}.serve();
    return 0;
}

}  // namespace sbx::keeper

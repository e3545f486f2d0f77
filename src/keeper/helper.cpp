#include "sbx/keeper/helper.hpp"

#include "sbx/confine/confinement.hpp"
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

// One at a time, because two killers share one uid and would kill each other.
void purge(const purge_uid& wanted, sys::fd_view answer) {
    const pid_t killer = ::fork();
    if (killer != 0) {
        if (killer > 0) ::waitpid(killer, nullptr, 0);
        return;
    }
    const auto fenced = confine::fence::of_uid(wanted.uid, wanted.killer);
    if (!fenced) ::_exit(1);
    if (wanted.kills_processes) fenced->kill_everything_inside();
    remove_sysv_objects({wanted.uid, wanted.since});
    ::_exit(::write(answer.raw, "!", 1) == 1 ? 0 : 1);
}

// Gives each keeper its confinement. What all have in common is prepared once, and they get it by fork.
class keeper_factory {
public:
    explicit keeper_factory(confine::host_policy host) : host_{std::move(host)} {}

    // A failure is reported on the socket.
    void start(const confine::policy& wanted, sys::unique_fd socket) {
        try {
            if (!system_) prepare();
            const int namespaces = confine::namespaces_for(wanted);
            const long pid =
                namespaces == 0 ? ::fork() : ::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0);
            if (sys::check(pid, namespaces == 0 ? "start a keeper" : "make namespaces") == 0)
                become_keeper(wanted, std::move(socket));
        } catch (const std::exception& reason) {
            refuse(socket, reason);
        }
    }

private:
    void prepare() {
        std::vector<confine::path_rule> rules = confine::system_rules(host_);
        if (host_.kind != confine::separation::none) confine::seccomp::close_gaps(host_);
        system_ = std::move(rules);
    }

    [[noreturn]] void become_keeper(const confine::policy& wanted, sys::unique_fd socket) const noexcept {
        ::prctl(PR_SET_NAME, "sbx-keeper");
        ::dup3(socket.raw(), server_socket.raw, O_CLOEXEC);
        socket = {};
        try {
            keep(server_socket, confine::enter(host_, wanted, system_.value()));
        } catch (const std::exception& reason) {
            refuse(server_socket, reason);
        }
        ::_exit(0);
    }

    static void refuse(sys::fd_view socket, const std::exception& reason) {
        send_packet(socket, wire::encode(report{refused{reason.what()}}));
    }

    confine::host_policy host_;
    std::optional<std::vector<confine::path_rule>> system_;
};

void serve(confine::host_policy host) {
    const sys::unique_fd child_signals = watch_children();
    keeper_factory factory{std::move(host)};
    for (packet received;; received = {}) {
        const wake_up woken = wait_for_work(server_socket, child_signals);
        if (woken.child) {
            reap_children(on_stop::report_it, [](pid_t pid, const exit_status& how) {
                if (WIFSTOPPED(how.status)) ::kill(pid, SIGCONT);
            });
        }
        if (!woken.message) continue;
        if (receive_packet(server_socket, received) == delivery::closed) return;
        if (received.fds.empty()) continue;  // The server sees the other end close, and tries again.
        const auto wanted = wire::decode<helper_request>(received.bytes);
        if (const auto* order = std::get_if<purge_uid>(&wanted)) {
            purge(*order, received.fds[0]);
        } else {
            factory.start(std::get<start_keeper>(wanted).policy, std::move(received.fds[0]));
        }
    }
}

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
    serve(wire::decode<confine::host_policy>(first.bytes));
    return 0;
}

}  // namespace sbx::keeper

#include "sbx/keeper/launch.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/keeper/packet.hpp"
#include "sbx/keeper/wire.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <csignal>

namespace sbx::keeper {
namespace {

// Everything that the child needs. It shares the keeper's memory, so it may not allocate or throw,
// and it reports a failure by writing here.
struct plan {
    const spawn& wanted;
    std::span<const sys::unique_fd> fds;
    const confine::confinement& confined;
    sys::fd_view server;
    sys::identity who;
    std::vector<char*> argv;
    std::vector<char*> environment;
    std::vector<std::string> programs;
    std::string birth;  // An encoded `born`, which ends with room for the pid.
    volatile step failed = step::none;
    volatile int error = 0;
};

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

std::vector<std::string> candidate_programs(const spawn& wanted) {
    const std::string& name = wanted.argv.at(0);
    if (name.empty() || name.size() > NAME_MAX || name.contains('/')) return {name};
    std::string_view search_path = system_path;
    for (const std::string_view variable : wanted.environment) {
        if (variable.starts_with("PATH=")) search_path = variable.substr(5);
    }
    std::vector<std::string> programs;
    do {
        programs.push_back(sys::join_path(text::take_until(search_path, ':'), name));
    } while (!search_path.empty());
    return programs;
}

long wire_descriptors(const plan& todo) noexcept {
    // Targets come in rising order and received descriptors lie above the keeper's own, so no
    // target overwrites a source that is still needed.
    for (std::size_t i = 0; i < todo.fds.size(); ++i) {
        const int source = todo.fds[i].raw();
        const int target = todo.wanted.targets[i];
        if ((source == target ? ::fcntl(source, F_SETFD, 0) : ::dup2(source, target)) < 0) return -1;
    }
    return 0;
}

// The server closes its end of stdout when it gives up waiting for this keeper.
long confirm_wanted() noexcept {
    pollfd output{STDOUT_FILENO, 0, 0};
    if (::poll(&output, 1, 0) <= 0) return 0;
    errno = ECANCELED;
    return -1;
}

// The kernel checks the process limit as the uid changes, and refuses the exec only if the count was
// already above it. So the limit is set first, and one lower.
long change_identity(const plan& todo) noexcept {
    for (const confine::resource_limit& limit : todo.wanted.limits) {
        if (limit.resource == RLIMIT_NPROC && confine::apply({RLIMIT_NPROC, limit.soft - 1, limit.hard}) < 0)
            return -1;
    }
    return ::geteuid() == todo.who.uid ? 0
                                       : confine::become(todo.who);  // Its keeper may have changed already.
}

// As execvp does, prefers "permission denied" to "not found", but only for a file that is there.
long try_programs(const plan& todo) noexcept {
    int error = ENOENT;
    for (const std::string& program : todo.programs) {
        ::execve(program.c_str(), todo.argv.data(), todo.environment.data());
        if (todo.programs.size() == 1 || (errno != ENOENT && errno != ENOTDIR && errno != EACCES)) return -1;
        if (errno == EACCES && ::access(program.c_str(), F_OK) == 0) error = EACCES;
    }
    errno = error;
    return -1;
}

[[noreturn]] void run_child(plan& todo) noexcept {
    const auto require = [&](step which, long result) {
        if (result >= 0) return;
        todo.error = errno;
        todo.failed = which;
        ::_exit(127);
    };
    const spawn& wanted = todo.wanted;
    set_own_mark(wanted.id);
    require(step::session, ::setsid());
    const auto pid = static_cast<pid_t>(::syscall(SYS_getpid));  // gVisor's setsid gives 0.
    std::memcpy(todo.birth.data() + todo.birth.size() - sizeof pid, &pid, sizeof pid);
    require(step::session, send_short(todo.server, todo.birth));

    const auto& users = todo.confined.users;
    if (users) require(step::confinement, users->enter());
    if (const auto& rules = todo.confined.for_each_command) require(step::confinement, rules->enter());
    require(step::descriptors, wire_descriptors(todo));
    require(step::descriptors, confirm_wanted());
    if (wanted.on_terminal) require(step::session, ::ioctl(STDIN_FILENO, TIOCSCTTY, 0));
    if (wanted.umask >= 0) ::umask(wanted.umask);
    if (users) {
        require(step::identity, confine::user_namespace::become(todo.who));
    } else if (wanted.changes_identity) {
        require(step::identity, change_identity(todo));
    }
    for (const confine::resource_limit& limit : wanted.limits) require(step::limits, confine::apply(limit));
    for (const std::string& path : wanted.own_directories) ::mkdir(path.c_str(), S_IRWXU);
    if (!wanted.directory.empty() && ::chdir(wanted.directory.c_str()) < 0 && wanted.needs_directory)
        require(step::directory, -1);
    const sigset_t none{};
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    require(step::exec, try_programs(todo));
    ::_exit(127);
}

// On its own, so that the child cannot disturb a variable that the parent keeps in a register.
[[gnu::noinline]] pid_t start_child(plan& todo) noexcept {
    const pid_t pid = ::vfork();  // NOLINT(*.vfork, *-unsafe-functions)
    if (pid == 0) run_child(todo);
    return pid;
}

}  // namespace

launched launch(const spawn& wanted, std::span<const sys::unique_fd> fds,
                const confine::confinement& confined, sys::fd_view server) {
    if (fds.size() != wanted.targets.size()) return {.outcome = {wanted.id, step::descriptors, EMFILE}};
    plan todo{.wanted = wanted,
              .fds = fds,
              .confined = confined,
              .server = server,
              .who = {wanted.uid, wanted.gid, wanted.groups},
              .argv = pointers_to(wanted.argv),
              .environment = pointers_to(wanted.environment),
              .programs = candidate_programs(wanted),
              .birth = wire::encode(report{born{wanted.id}})};
    if (confined.users) todo.who = confined.users->inside(std::move(todo.who));
    const pid_t pid = start_child(todo);
    if (pid < 0) return {.outcome = {wanted.id, step::fork, errno}};
    return {pid, {wanted.id, todo.failed, todo.error}};
}

}  // namespace sbx::keeper

#include "sbx/confine/fence.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/sys/failure.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace sbx::confine {
namespace {

bool is_out_of_reach(pid_t outsider) noexcept {
    return outsider > 0 && ::kill(outsider, 0) < 0 && errno == EPERM;
}

}  // namespace

fence::fence() noexcept : prover_{::getpid()} {}

std::optional<fence> fence::of_new_pid_namespace() noexcept {
    if (::getpid() != 1) return std::nullopt;
    return fence{};
}

std::optional<fence> fence::of_signal_scope(pid_t outsider) noexcept {
    if (!is_out_of_reach(outsider)) return std::nullopt;
    return fence{};
}

std::optional<fence> fence::of_uid(uid_t uid, uid_t killer) noexcept {
    if (uid == 0 || killer == 0 || sys::has_processes(killer)) return std::nullopt;
    if (::syscall(SYS_setresuid, killer, uid, killer) < 0) return std::nullopt;
    // The parent is root's. Were it in reach, a securebit would have kept CAP_KILL.
    if (!is_out_of_reach(::getppid())) return std::nullopt;
    return fence{};
}

void fence::kill_everything_inside() const noexcept {
    if (::getpid() == prover_) ::kill(-1, SIGKILL);
}

}  // namespace sbx::confine

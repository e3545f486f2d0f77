#include "sbx/sys/process_handle.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace sbx::sys {

process_handle::process_handle(pid_t pid) noexcept
    : held_{pid > 0 ? static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)) : -1} {
    if (pid > 0 && (held_ || errno != ESRCH)) pid_ = pid;
}

bool process_handle::signal(int number) const noexcept {
    if (held_) return ::syscall(SYS_pidfd_send_signal, held_.raw(), number, nullptr, 0) == 0;
    return pid_ != 0 && ::kill(pid_, number) == 0;
}

bool process_handle::signal_group(int number) const noexcept {
    constexpr int whole_group = 1 << 2;
    if (held_ && ::syscall(SYS_pidfd_send_signal, held_.raw(), number, nullptr, whole_group) == 0)
        return true;
    // That flag came with Linux 6.9. Before it, a leader that is still there vouches for the number.
    return signal(0) && ::kill(-pid_, number) == 0;
}

}  // namespace sbx::sys

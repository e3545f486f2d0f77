#include "sbx/keeper/children.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace sbx::keeper {

exit_status exit_status_from(int status, const rusage& usage) noexcept {
    const long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
    const long microseconds = usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    return {status, static_cast<std::uint64_t>((seconds * 1000) + (microseconds / 1000)),
            static_cast<std::uint64_t>(usage.ru_maxrss)};
}

sys::unique_fd watch_children() {
    sigset_t set{};
    ::sigaddset(&set, SIGCHLD);
    ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
    return sys::own(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals");
}

bool adopt_orphans() noexcept {
    return ::prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

bool reap_children(on_stop stops, const std::function<void(pid_t, const exit_status&)>& ended) {
    for (;;) {
        int status = 0;
        rusage usage{};
        const pid_t pid =
            ::wait4(-1, &status, WNOHANG | __WALL | (stops == on_stop::report_it ? WUNTRACED : 0), &usage);
        if (pid <= 0) return pid == 0;
        ended(pid, exit_status_from(status, usage));
    }
}

wake_up wait_for_work(sys::fd_view socket, sys::fd_view child_signals, int timeout_ms,
                      sys::fd_view guarded_calls) {
    pollfd watched[] = {
        {socket.raw, POLLIN, 0}, {child_signals.raw, POLLIN, 0}, {guarded_calls.raw, POLLIN, 0}};
    ::poll(watched, std::size(watched), timeout_ms);
    signalfd_siginfo signal{};
    return {watched[0].revents != 0,
            watched[1].revents != 0 && ::read(child_signals.raw, &signal, sizeof signal) > 0,
            watched[2].revents != 0};
}

}  // namespace sbx::keeper

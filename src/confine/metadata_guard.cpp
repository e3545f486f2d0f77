#include "sbx/confine/metadata_guard.hpp"

#include "sbx/confine/seccomp.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/strings.hpp"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/seccomp.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <csignal>
#include <thread>

namespace sbx::confine {
namespace {

enum class change : std::uint8_t { mode, owner, times, times_in_microseconds, times_in_seconds };

constexpr int absent = -1;

// Which argument of a call says what.
struct guarded_call {
    std::uint32_t number;
    change what;
    int descriptor;
    int path;
    int value;
    int flags = absent;
    int fixed_flags = 0;
};

constexpr guarded_call guarded_calls[] = {
    {SYS_fchmod, change::mode, 0, absent, 1},
    {SYS_fchmodat, change::mode, 0, 1, 2},
    {seccomp::fchmodat2_call, change::mode, 0, 1, 2, 3},
    {SYS_fchown, change::owner, 0, absent, 1},
    {SYS_fchownat, change::owner, 0, 1, 2, 4},
    {SYS_utimensat, change::times, 0, 1, 2, 3},
#if defined(__x86_64__)
    {SYS_chmod, change::mode, absent, 0, 1},
    {SYS_chown, change::owner, absent, 0, 1},
    {SYS_lchown, change::owner, absent, 0, 1, absent, AT_SYMLINK_NOFOLLOW},
    {SYS_futimesat, change::times_in_microseconds, 0, 1, 2},
    {SYS_utimes, change::times_in_microseconds, absent, 0, 1},
    {SYS_utime, change::times_in_seconds, absent, 0, 1},
#endif
};

// Ends one call with an errno.
struct call_error {
    int code;
};

void require_call(bool holds, int code) {
    if (!holds) throw call_error{code};
}

// One stopped call. Whatever its thread changes meanwhile, the file that is checked is the one that is used.
class stopped_call {
public:
    explicit stopped_call(const seccomp_notif& notice)
        : thread_{static_cast<pid_t>(notice.pid)}, arguments_{notice.data.args},
          shape_{*std::ranges::find(guarded_calls, static_cast<std::uint32_t>(notice.data.nr),
                                    &guarded_call::number)} {}

    sys::unique_fd open_file() const {
        const int flags =
            shape_.flags == absent ? shape_.fixed_flags : static_cast<int>(arguments_[shape_.flags]);
        require_call((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) == 0, EINVAL);
        const bool has_path = shape_.path != absent && arguments_[shape_.path] != 0;
        const int descriptor =
            shape_.descriptor == absent ? AT_FDCWD : static_cast<int>(arguments_[shape_.descriptor]);
        require_call(has_path || descriptor != AT_FDCWD, shape_.path == absent ? EBADF : EFAULT);
        std::string path = has_path ? read_path() : "";
        require_call(!has_path || !path.empty() || (flags & AT_EMPTY_PATH) != 0, ENOENT);

        // Programs name their descriptors in these ways, which here would mean the keeper's.
        if (path == "/dev/stdin" || path == "/dev/stdout" || path == "/dev/stderr")
            path = sys::link_target(sys::working_directory, path).value_or(path);
        if (path.starts_with("/dev/fd/")) path.replace(0, path.find("/fd/"), "/proc/self");
        for (const std::string_view own : {"/proc/self/", "/proc/thread-self/"}) {
            if (path.starts_with(own)) path.replace(0, own.size(), fmt::format("/proc/{}/", thread_));
        }
        sys::unique_fd start;
        if (!path.starts_with('/')) {
            start = sys::try_open(
                sys::working_directory,
                fmt::format("/proc/{}{}", thread_,
                            descriptor == AT_FDCWD ? "/cwd" : fmt::format("/fd/{}", descriptor)),
                O_PATH);
            require_call(static_cast<bool>(start), errno == ENOENT ? EBADF : errno);
            if (path.empty()) return start;
        }
        sys::unique_fd file =
            sys::try_open(start, path, O_PATH | ((flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0));
        require_call(static_cast<bool>(file), errno);
        return file;
    }

    // Anybody who may write to a device can do this, and scripts do it to /dev/null.
    bool only_touches() const noexcept { return shape_.what >= change::times && value(0) == 0; }

    void apply(sys::fd_view file, std::uint64_t pass) const {
        long result = 0;
        if (shape_.what == change::mode) {
            require_call(!S_ISLNK(sys::status_of(file).st_mode), EOPNOTSUPP);
            result = ::syscall(SYS_fchmodat, AT_FDCWD, sys::proc_path(file).c_str(), value(0), 0L, 0L, pass);
        } else if (shape_.what == change::owner) {
            result = ::syscall(SYS_fchownat, file.raw, "", value(0), value(1), AT_EMPTY_PATH, pass);
        } else {
            const auto times = only_touches() ? std::array<timespec, 2>{} : read_times();
            result = ::syscall(SYS_utimensat, file.raw, "", only_touches() ? nullptr : times.data(),
                               AT_EMPTY_PATH, 0L, pass);
        }
        require_call(result == 0, errno);
    }

private:
    std::uint64_t value(int offset) const noexcept { return arguments_[shape_.value + offset]; }

    // Stops early at the end of the thread's memory.
    std::size_t read(std::uint64_t address, void* into, std::size_t size) const {
        const iovec ours{into, size};
        const iovec theirs{std::bit_cast<void*>(address), size};
        const ssize_t got = ::process_vm_readv(thread_, &ours, 1, &theirs, 1, 0);
        require_call(got > 0, errno);
        return got;
    }

    std::string read_path() const {
        char buffer[PATH_MAX];
        const std::string_view bytes{buffer, read(arguments_[shape_.path], buffer, sizeof buffer)};
        require_call(bytes.contains('\0'), bytes.size() == sizeof buffer ? ENAMETOOLONG : EFAULT);
        return buffer;
    }

    std::array<timespec, 2> read_times() const {
        std::array<long, 4> raw{};
        const std::size_t size = shape_.what == change::times_in_seconds ? sizeof raw / 2 : sizeof raw;
        require_call(read(value(0), raw.data(), size) == size, EFAULT);
        if (shape_.what == change::times_in_seconds) return {{{raw[0], 0}, {raw[1], 0}}};
        if (shape_.what == change::times) return {{{raw[0], raw[1]}, {raw[2], raw[3]}}};
        require_call(std::min(raw[1], raw[3]) >= 0 && std::max(raw[1], raw[3]) < 1'000'000, EINVAL);
        return {{{raw[0], raw[1] * 1000}, {raw[2], raw[3] * 1000}}};
    }

    pid_t thread_;
    std::span<const __u64, 6> arguments_;
    const guarded_call& shape_;
};

// The keeper's Landlock domain lets it signal its own run and nothing else.
void require_own_process(pid_t target) {
    require_call(target > 0, ESRCH);
    require_call(target != ::getpid(), EPERM);
    const bool in_reach = ::kill(target, 0) == 0;
    require_call(in_reach, errno);
}

// The name under /dev/pts of the terminal whose master a thread holds.
std::string terminal_behind(pid_t thread, int descriptor) {
    constexpr std::string_view label = "\ntty-index:\t";
    const sys::unique_fd file = sys::try_open(
        sys::working_directory, fmt::format("/proc/{}/fdinfo/{}", thread, descriptor), O_RDONLY);
    require_call(static_cast<bool>(file), EBADF);
    const std::string lines = sys::read_at(file, 0, 4096, "fdinfo");
    require_call(lines.contains(label), ENOTTY);
    std::string_view rest = std::string_view{lines}.substr(lines.find(label) + label.size());
    return std::string{text::take_until(rest, '\n')};
}

sys::unique_fd stop_guarded_calls(std::uint64_t pass) {
    std::vector<std::uint32_t> numbers;
    for (const guarded_call& call : guarded_calls) numbers.push_back(call.number);
    return seccomp::divert(numbers, pass);
}

}  // namespace

std::string metadata_guard::obstacle() {
    const std::string yama = "/proc/sys/kernel/yama/ptrace_scope";
    if (sys::status_at(sys::working_directory, yama) && sys::read_file(yama, 1) > "1")
        return "it needs kernel.yama.ptrace_scope to be 0 or 1";
    std::string reason;
    std::thread{[&reason] {  // A filter binds only the thread that installs it.
        try {
            stop_guarded_calls(0);
            char byte = 0;
            const iovec place{&byte, 1};
            sys::check(::process_vm_readv(::getpid(), &place, 1, &place, 1, 0), "call process_vm_readv");
        } catch (const sys::failure& error) {
            reason = error.what();
        }
    }}
        .join();
    return reason;
}

metadata_guard::metadata_guard(std::vector<std::string> writable)
    : writable_{std::move(writable)}, pass_{sys::random_number()}, calls_{stop_guarded_calls(pass_)} {}

bool metadata_guard::may_change(sys::fd_view file) const {
    const auto path = sys::link_target(sys::working_directory, sys::proc_path(file));
    if (!path) return false;
    const bool has_no_name = !path->starts_with('/') || sys::status_of(file).st_nlink == 0;
    return has_no_name || std::ranges::any_of(writable_, [&](const std::string& tree) {
               return sys::is_within(*path, tree);
           });
}

void metadata_guard::change_file(const seccomp_notif& notice) const {
    const stopped_call call{notice};
    const sys::unique_fd file = call.open_file();
    require_call(may_change(file) || (call.only_touches() && S_ISCHR(sys::status_of(file).st_mode)), EPERM);
    // If the caller has moved on, what was read may belong to its next call.
    require_call(::syscall(SYS_ioctl, calls_.raw(), SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id) == 0, EINTR);
    call.apply(file, pass_);
}

// No rule opens /dev/pts to a run, because every terminal of its uid is there.
int metadata_guard::give_terminal(const seccomp_notif& notice) const {
    const auto thread = static_cast<pid_t>(notice.pid);
    const auto master = static_cast<int>(notice.data.args[0]);
    const auto flags = static_cast<int>(notice.data.args[2]);
    const std::string name = terminal_behind(thread, master);
    const sys::unique_fd slave = sys::try_open(sys::working_directory, "/dev/pts/" + name,
                                               (flags & (O_ACCMODE | O_NONBLOCK)) | O_NOCTTY);
    require_call(static_cast<bool>(slave), errno);
    // The number could have passed to another terminal meanwhile. It cannot while the slave is open.
    require_call(terminal_behind(thread, master) == name, EIO);
    const seccomp_notif_addfd gift{.id = notice.id,
                                   .srcfd = static_cast<__u32>(slave.raw()),
                                   .newfd_flags = static_cast<__u32>(flags & O_CLOEXEC)};
    const long number = ::syscall(SYS_ioctl, calls_.raw(), SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
    require_call(number >= 0, errno);
    return static_cast<int>(number);
}

void metadata_guard::answer_one() const {
    seccomp::answer_one(calls_, [this](const seccomp_notif& notice, seccomp_notif_resp& answer) {
        try {
            if (const auto argument = seccomp::pid_argument_of(notice.data.nr)) {
                require_own_process(static_cast<pid_t>(notice.data.args[*argument]));
                answer.flags =
                    SECCOMP_USER_NOTIF_FLAG_CONTINUE;  // The pid is in a register, and cannot change.
            } else if (notice.data.nr == SYS_ioctl) {
                answer.val = give_terminal(notice);
            } else {
                change_file(notice);
            }
        } catch (const call_error& error) {
            answer.error = -error.code;
        }
        return true;
    });
}

}  // namespace sbx::confine

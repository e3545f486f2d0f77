#include "sbx/confine/user_namespace.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/confine/seccomp.hpp"
#include "sbx/sys/capabilities.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace sbx::confine {
namespace {

// Docker's default.
constexpr std::uint32_t capabilities_of_root = [] {
    using enum capability;
    return bits_of({chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap, net_bind_service,
                    net_raw, sys_chroot, mknod, audit_write, setfcap});
}();

// A namespace holds all its uids together to its maker's RLIMIT_NPROC, unless the maker is root.
long unshare_as(uid_t uid, std::uint64_t max_tasks) noexcept {
    if (apply(resource_limit::fixed(RLIMIT_NPROC, max_tasks)) < 0) return -1;
    if (::syscall(SYS_setresuid, uid, uid, 0) < 0 || sys::raise_capabilities() < 0) return -1;
    return seccomp::unshare_user_namespace();
}

[[gnu::noinline]] pid_t start_maker(uid_t uid, std::uint64_t max_tasks) noexcept {
    const pid_t pid = ::vfork();  // NOLINT(*.vfork, *-unsafe-functions)
    if (pid == 0) ::_exit(unshare_as(uid, max_tasks) < 0 ? errno : 0);
    return pid;
}

}  // namespace

user_namespace::user_namespace(const policy& wanted) : first_{wanted.uid} {
    constexpr std::string_view operation = "make a user namespace";
    if (first_ == 0) sys::fail_with(EINVAL, operation);
    // Until it is reaped, the maker keeps the namespace, and /proc shows it.
    const pid_t maker = sys::check(start_maker(first_, wanted.max_tasks), operation);
    siginfo_t end{};
    sys::check(::waitid(P_PID, maker, &end, WEXITED | WNOWAIT), operation);
    if (end.si_status != 0) sys::fail_with(end.si_status, operation);
    const auto open = [maker](std::string_view name, int flags) {
        return sys::open(sys::working_directory, fmt::format("/proc/{}/{}", maker, name), flags);
    };
    const std::string map = fmt::format("0 {} {}", first_, ids_per_sandbox);
    for (const std::string_view name : {"uid_map", "gid_map"})
        sys::check(::write(open(name, O_WRONLY).raw(), map.data(), map.size()), "map the ids", map);
    handle_ = open("ns/user", O_RDONLY);
    ::waitpid(maker, nullptr, 0);
    ::prctl(PR_SET_DUMPABLE, 0);  // The maker's change of uid has reset this to fs.suid_dumpable.
}

sys::identity user_namespace::inside(sys::identity who) const {
    // An id from outside the range becomes one that the kernel refuses.
    who.uid -= first_;
    who.gid -= first_;
    for (gid_t& group : who.groups) group -= first_;
    return who;
}

long user_namespace::enter() const noexcept {
    if (::setns(handle_.raw(), CLONE_NEWUSER) < 0) return -1;
    // That gave it every capability, and with CAP_SYS_ADMIN it could make namespaces that it does own.
    for (unsigned number = 0;; ++number) {
        const bool is_kept = number < 32 && (capabilities_of_root & (1U << number)) != 0;
        if (!is_kept && ::prctl(PR_CAPBSET_DROP, number, 0, 0, 0) < 0) return errno == EINVAL ? 0 : -1;
    }
}

long user_namespace::become(const sys::identity& inside) noexcept {
    if (confine::become(inside) < 0) return -1;
    // It never was this namespace's root, so the change of uid took no capability away.
    return sys::set_capabilities(inside.uid == 0 ? capabilities_of_root : 0);
}

}  // namespace sbx::confine

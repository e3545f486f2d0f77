#include "sbx/confine/seccomp.hpp"

#include "sbx/confine/landlock.hpp"
#include "sbx/confine/privileges.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/random.hpp"

#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/ioctl.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

namespace sbx::confine::seccomp {
namespace {

#if defined(__x86_64__)
constexpr std::uint32_t native_architecture = AUDIT_ARCH_X86_64;
#else
constexpr std::uint32_t native_architecture = AUDIT_ARCH_AARCH64;
#endif
constexpr std::uint32_t first_x32_call = 0x40000000;
constexpr int allowed = 0;
constexpr int diverted = -1;
constexpr int pretended = -2;  // It does nothing, and succeeds.

enum class half : std::uint8_t { low = 0, high = 4 };

// Holds if one half of an argument, masked, has a value.
struct condition {
    std::uint32_t argument;
    std::uint32_t value;
    std::uint32_t mask = ~0U;
    half part = half::low;
};

constexpr condition has_flag(std::uint32_t argument, std::uint32_t flag) {
    return {argument, flag, flag};
}

constexpr condition low_half_is(std::uint32_t argument, std::uint64_t whole) {
    return {argument, static_cast<std::uint32_t>(whole)};
}

constexpr condition high_half_is(std::uint32_t argument, std::uint64_t whole) {
    return {argument, static_cast<std::uint32_t>(whole >> 32), ~0U, half::high};
}

// The first rule that matches a call decides it. A call that none matches is allowed.
class filter {
public:
    filter() {
        // Other ABIs number their calls differently, and would walk past every rule.
        load(offsetof(seccomp_data, arch));
        emit(BPF_JMP | BPF_JEQ | BPF_K, native_architecture, 1, 0);
        answer(ENOSYS);
        load(offsetof(seccomp_data, nr));
        emit(BPF_JMP | BPF_JGE | BPF_K, first_x32_call, 0, 1);
        answer(ENOSYS);
    }

    void rule(std::uint32_t call, int error, std::initializer_list<condition> conditions = {}) {
        std::size_t to_skip = (3 * conditions.size()) + 1;
        // The kernel runs a new filter for every call number, so each step shows in a keeper's start.
        if (!std::exchange(holds_number_, conditions.size() == 0)) load(offsetof(seccomp_data, nr));
        emit(BPF_JMP | BPF_JEQ | BPF_K, call, 0, to_skip);
        for (const condition& required : conditions) {
            to_skip -= 3;
            load(offsetof(seccomp_data, args) + (required.argument * sizeof(std::uint64_t)) +
                 std::to_underlying(required.part));
            emit(BPF_ALU | BPF_AND | BPF_K, required.mask, 0, 0);
            emit(BPF_JMP | BPF_JEQ | BPF_K, required.value, 0, to_skip);
        }
        answer(error);
    }

    long install(unsigned long flags = 0, unsigned long newer_flags = 0) {
        forbid_new_privileges();
        return install_allowing_setuid(flags, newer_flags);
    }

    // Needs CAP_SYS_ADMIN.
    long install_allowing_setuid(unsigned long flags = 0, unsigned long newer_flags = 0) {
        answer(allowed);
        const sock_fprog program{static_cast<unsigned short>(code_.size()), code_.data()};
        long result = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | newer_flags, &program);
        if (result < 0 && errno == EINVAL)
            result = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
        return sys::check(result, "install a seccomp filter");
    }

private:
    void emit(std::uint16_t operation, std::uint32_t operand, std::size_t if_true, std::size_t if_false) {
        code_.push_back(
            {operation, static_cast<std::uint8_t>(if_true), static_cast<std::uint8_t>(if_false), operand});
    }
    void load(std::size_t offset) { emit(BPF_LD | BPF_ABS, static_cast<std::uint32_t>(offset), 0, 0); }
    void answer(int error) {
        emit(BPF_RET | BPF_K,
             error == allowed    ? SECCOMP_RET_ALLOW
             : error == diverted ? SECCOMP_RET_USER_NOTIF
                                 : SECCOMP_RET_ERRNO | std::max(error, 0),
             0, 0);
    }

    std::vector<sock_filter> code_;
    bool holds_number_ = true;
};

struct internet_socket {
    std::uint32_t type;
    std::uint32_t protocol;
};

constexpr std::uint32_t type_without_flags = 0xF;
constexpr internet_socket tcp_only[] = {{SOCK_STREAM, 0}, {SOCK_STREAM, IPPROTO_TCP}};
constexpr internet_socket ordinary[] = {
    {SOCK_STREAM, 0},          {SOCK_STREAM, IPPROTO_TCP}, {SOCK_DGRAM, 0},
    {SOCK_DGRAM, IPPROTO_UDP}, {SOCK_DGRAM, IPPROTO_ICMP}, {SOCK_DGRAM, IPPROTO_ICMPV6}};

// PAM and the account tools take this answer for a kernel with no audit log, and any other for a failure.
void hide_audit_log(filter& rules) {
    rules.rule(SYS_socket, EPROTONOSUPPORT, {{0, AF_NETLINK}, {2, NETLINK_AUDIT}});
}

// An allow-list, because MPTCP, SCTP and the other families ignore Landlock's TCP rules.
void limit_sockets(filter& rules, std::span<const internet_socket> kinds) {
    rules.rule(SYS_io_uring_setup, ENOSYS);  // Ring operations never pass through a filter.
    rules.rule(SYS_socket, allowed, {{0, AF_UNIX}});
    rules.rule(SYS_socket, allowed, {{0, AF_NETLINK}, {2, NETLINK_ROUTE}});      // getifaddrs
    rules.rule(SYS_socket, allowed, {{0, AF_NETLINK}, {2, NETLINK_SOCK_DIAG}});  // ss
    for (const std::uint32_t family : {AF_INET, AF_INET6}) {
        for (const internet_socket& kind : kinds) {
            rules.rule(SYS_socket, allowed,
                       {{0, family}, {1, kind.type, type_without_flags}, {2, kind.protocol}});
        }
    }
    rules.rule(SYS_socket, EACCES);
    rules.rule(SYS_socketpair, allowed, {{0, AF_UNIX}});
    rules.rule(SYS_socketpair, EACCES);
}

struct process_call {
    std::uint32_t number;
    std::uint32_t pid_argument;
};

// The kernel lets these change any process of the caller's uid, and Landlock does not cover them.
constexpr process_call process_calls[] = {
    {SYS_prlimit64, 0},          {SYS_setpriority, 1},    {SYS_ioprio_set, 1},   {SYS_sched_setaffinity, 0},
    {SYS_sched_setscheduler, 0}, {SYS_sched_setparam, 0}, {SYS_sched_setattr, 0}};

void decide_calls_that_name_a_pid(filter& rules, int verdict) {
    for (const process_call& call : process_calls) {
        rules.rule(call.number, allowed, {{call.pid_argument, 0}});
        rules.rule(call.number, verdict);
    }
}

// The helper draws it, and keepers inherit it. No command can read their memory.
std::uint64_t keepers_pass = 0;

// The limit means nothing to the kernel, and holds the mark by which a command's descendants are found.
void freeze_lock_limit(filter& rules) {
    const condition locks{1, RLIMIT_LOCKS};
    rules.rule(SYS_prlimit64, allowed, {locks, low_half_is(5, keepers_pass), high_half_is(5, keepers_pass)});
    rules.rule(SYS_prlimit64, allowed, {locks, low_half_is(2, 0), high_half_is(2, 0)});    // It only reads.
    rules.rule(SYS_prlimit64, pretended, {locks, low_half_is(3, 0), high_half_is(3, 0)});  // It only sets.
    rules.rule(SYS_prlimit64, EPERM, {locks});
    rules.rule(SYS_setrlimit, pretended, {{0, RLIMIT_LOCKS}});
}

// What a run could do to the other runs, and to whatever else has its uid.
void separate_within_uid(filter& rules, const host_policy& host) {
    // Older Landlock would let it connect to a session bus, an SSH agent or another run. Stream pairs work.
    if (host.landlock_abi < landlock::abi_with_socket_files) {
        rules.rule(SYS_socket, EACCES, {{0, AF_UNIX}});
        rules.rule(SYS_socketpair, EACCES, {has_flag(1, SOCK_DGRAM)});  // These can send to any path.
    }
    for (const std::uint32_t many : {PRIO_PGRP, PRIO_USER}) {
        rules.rule(SYS_setpriority, EPERM, {{0, many}});
        rules.rule(SYS_ioprio_set, EPERM, {{0, many + 1}});  // It numbers the same kinds from 1.
    }
    if (!host.guards_metadata) decide_calls_that_name_a_pid(rules, EPERM);
    for (const std::uint32_t call : {SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
                                     SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl}) {
        rules.rule(call, ENOSYS);
    }
}

// Much as a container engine's profile. Namespaces keep what remains apart, and commands lack the
// capabilities to mount, or to make or enter any namespace but a user one.
void confine_as_container(filter& rules) {
    rules.rule(SYS_unshare, allowed, {low_half_is(5, keepers_pass), high_half_is(5, keepers_pass)});
    hide_audit_log(rules);
    for (const std::uint32_t family : {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET}) {
        for (const std::uint32_t call : {SYS_socket, SYS_socketpair})
            rules.rule(call, allowed, {{0, family}});
    }
    // Some of the others, such as vsock, lead out of any network namespace.
    for (const std::uint32_t call : {SYS_socket, SYS_socketpair}) rules.rule(call, EAFNOSUPPORT);
    rules.rule(SYS_io_uring_setup, ENOSYS);
    for (const std::uint32_t call : {SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog})
        rules.rule(call, EPERM);
}

// The changes to a file that Landlock does not cover, and that `metadata_guard` does not make for a run.
void refuse_attributes(filter& rules) {
    constexpr std::uint32_t setxattrat_call = 463;
    constexpr std::uint32_t removexattrat_call = 466;
    constexpr std::uint32_t file_setattr_call = 469;
    // An access list is a mode by another name. Programs take this answer for a file system that has none.
    for (const std::uint32_t call : std::initializer_list<std::uint32_t>{
             SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, setxattrat_call, SYS_removexattr, SYS_lremovexattr,
             SYS_fremovexattr, removexattrat_call, file_setattr_call}) {
        rules.rule(call, EOPNOTSUPP);
    }
    // Spelled out, because <linux/fs.h> clashes with <sys/mount.h>.
    constexpr std::uint32_t set_flags = _IOW('f', 2, long);
    constexpr std::uint32_t set_attributes = _IOW('X', 32, char[28]);
    constexpr std::uint32_t enable_verity = _IOW('f', 133, char[128]);
    for (const std::uint32_t request : {set_flags, set_attributes, enable_verity})
        rules.rule(SYS_ioctl, EOPNOTSUPP, {{1, request}});
}

sys::unique_fd install_with_listener(filter& rules) {
    // A signal that comes while a call waits makes it fail with EINTR. From Linux 5.19 that holds only until
    // the call is picked up, and from 6.6 the listener can be woken at once, on the caller's own core.
    constexpr unsigned long uninterruptible_once_received = 1 << 5;
    sys::unique_fd listener{
        static_cast<int>(rules.install(SECCOMP_FILTER_FLAG_NEW_LISTENER, uninterruptible_once_received))};
    constexpr auto set_flags_request = _IOW('!', 4, std::uint64_t);
    constexpr unsigned long wake_at_once = 1;
    ::syscall(SYS_ioctl, listener.raw(), set_flags_request, wake_at_once);
    return listener;
}

// TCP Fast Open connects from inside a send, where older Landlock does not look.
void refuse_fast_open(filter& rules) {
    rules.rule(SYS_sendto, EACCES, {has_flag(3, MSG_FASTOPEN)});
    rules.rule(SYS_sendmsg, EACCES, {has_flag(2, MSG_FASTOPEN)});
    rules.rule(SYS_sendmmsg, EACCES, {has_flag(3, MSG_FASTOPEN)});
}

}  // namespace

long set_lock_limit(const rlimit& limit) noexcept {
    return ::syscall(SYS_prlimit64, 0, RLIMIT_LOCKS, &limit, nullptr, 0, keepers_pass);
}

long unshare_user_namespace() noexcept {
    return ::syscall(SYS_unshare, CLONE_NEWUSER, 0, 0, 0, 0, keepers_pass);
}

void close_gaps(const host_policy& host) {
    keepers_pass = sys::random_number();
    filter rules;
    freeze_lock_limit(rules);
    if (host.kind == separation::shared_uid) separate_within_uid(rules, host);
    if (host.guards_metadata) {
        refuse_attributes(rules);
        // The guard could not read the calls of an undumpable process. Landlock keeps other runs out of it
        // anyway.
        rules.rule(SYS_prctl, pretended, {{0, PR_SET_DUMPABLE}, {1, 0}});
    }
    // Keyrings and POSIX queues outlive their makers, and would pass to the uid's next sandbox.
    for (const std::uint32_t call : {SYS_keyctl, SYS_add_key, SYS_request_key}) rules.rule(call, ENOSYS);
    if (host.kind == separation::own_ids) {
        confine_as_container(rules);
    } else {
        limit_sockets(rules, ordinary);
        for (const std::uint32_t call : {SYS_mq_open, SYS_mq_unlink}) rules.rule(call, ENOSYS);
    }
    // A user namespace hands out capabilities. clone3 keeps its flags where a filter cannot read them.
    for (const std::uint32_t call : {SYS_clone, SYS_unshare})
        rules.rule(call, EPERM, {has_flag(0, CLONE_NEWUSER)});
    rules.rule(SYS_clone3, ENOSYS);
    host.kind == separation::own_ids ? rules.install_allowing_setuid() : rules.install();
}

void limit_to_ordinary_sockets() {
    filter rules;
    hide_audit_log(rules);
    limit_sockets(rules, ordinary);
    rules.install_allowing_setuid();
}

std::optional<std::uint32_t> pid_argument_of(std::uint32_t call) noexcept {
    const auto* found = std::ranges::find(process_calls, call, &process_call::number);
    return found == std::end(process_calls) ? std::nullopt : std::optional{found->pid_argument};
}

sys::unique_fd divert(std::span<const std::uint32_t> calls, std::uint64_t pass) {
    filter rules;
    for (const std::uint32_t call : {SYS_fchmodat, SYS_fchownat, SYS_utimensat})
        rules.rule(call, allowed, {low_half_is(5, pass), high_half_is(5, pass)});
    for (const std::uint32_t call : calls) rules.rule(call, diverted);
    decide_calls_that_name_a_pid(rules, diverted);
    rules.rule(SYS_ioctl, diverted, {{1, TIOCGPTPEER}});
    return install_with_listener(rules);
}

void cut_network(tcp_sockets tcp) {
    filter rules;
    limit_sockets(rules, tcp == tcp_sockets::refused ? std::span<const internet_socket>{} : tcp_only);
    refuse_fast_open(rules);
    rules.install();
}

sys::unique_fd divert_sockets(std::uint64_t pass) {
    filter rules;
    for (const std::uint32_t call : {SYS_socket, SYS_setsockopt})
        rules.rule(call, allowed, {low_half_is(5, pass), high_half_is(5, pass)});
    for (const internet_socket& kind : tcp_only)
        rules.rule(SYS_socket, diverted,
                   {{0, AF_INET}, {1, kind.type, type_without_flags}, {2, kind.protocol}});
    // Binding to a link-local address would give such a socket another interface.
    rules.rule(SYS_socket, EAFNOSUPPORT, {{0, AF_INET6}});
    limit_sockets(rules, {});
    refuse_fast_open(rules);
    constexpr std::uint32_t bind_to_index = 62;
    for (const std::uint32_t option : {std::uint32_t{SO_BINDTODEVICE}, bind_to_index})
        rules.rule(SYS_setsockopt, EPERM, {{1, SOL_SOCKET}, {2, option}});
    // Once the keeper had gone, a command's own listener could let the calls through.
    rules.rule(SYS_seccomp, EBUSY,
               {{0, SECCOMP_SET_MODE_FILTER}, has_flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER)});
    return install_with_listener(rules);
}

void answer_one(sys::fd_view calls,
                const std::function<bool(const seccomp_notif&, seccomp_notif_resp&)>& respond) {
    seccomp_notif notice{};
    if (::syscall(SYS_ioctl, calls.raw, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;  // It was interrupted.
    seccomp_notif_resp response{.id = notice.id};
    try {
        if (!respond(notice, response)) return;
    } catch (const std::exception&) {
        response.error = -EIO;
    }
    ::syscall(SYS_ioctl, calls.raw, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace sbx::confine::seccomp

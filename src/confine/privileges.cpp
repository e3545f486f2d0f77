#include "sbx/confine/privileges.hpp"

#include "sbx/sys/capabilities.hpp"
#include "sbx/sys/failure.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace sbx::confine {
namespace {

const char* name_of(capability which) noexcept {
    switch (which) {
        case capability::chown: return "CAP_CHOWN";
        case capability::dac_override: return "CAP_DAC_OVERRIDE";
        case capability::fowner: return "CAP_FOWNER";
        case capability::fsetid: return "CAP_FSETID";
        case capability::kill: return "CAP_KILL";
        case capability::setgid: return "CAP_SETGID";
        case capability::setuid: return "CAP_SETUID";
        case capability::setpcap: return "CAP_SETPCAP";
        case capability::net_bind_service: return "CAP_NET_BIND_SERVICE";
        case capability::net_admin: return "CAP_NET_ADMIN";
        case capability::net_raw: return "CAP_NET_RAW";
        case capability::sys_chroot: return "CAP_SYS_CHROOT";
        case capability::sys_ptrace: return "CAP_SYS_PTRACE";
        case capability::sys_admin: return "CAP_SYS_ADMIN";
        case capability::mknod: return "CAP_MKNOD";
        case capability::audit_write: return "CAP_AUDIT_WRITE";
        case capability::setfcap: return "CAP_SETFCAP";
    }
    std::unreachable();
}

}  // namespace

std::vector<std::string> missing_capabilities(std::initializer_list<capability> needed) {
    const std::uint32_t held = sys::effective_capabilities();
    std::vector<std::string> missing;
    for (const capability which : needed) {
        if ((held & bits_of({which})) == 0) missing.emplace_back(name_of(which));
    }
    return missing;
}

void keep_only(std::initializer_list<capability> kept) {
    sys::check(sys::set_capabilities(bits_of(kept)), "drop capabilities");
}

void forbid_new_privileges() {
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

void become_for_good(const sys::identity& who) {
    if (::geteuid() != who.uid) sys::check(become(who), "become uid", std::to_string(who.uid));
    sys::check(::syscall(SYS_setresuid, who.uid, who.uid, who.uid), "give up the saved uid");
    ::prctl(PR_SET_DUMPABLE, 0);  // A change of uid resets this to fs.suid_dumpable.
}

long apply(const resource_limit& limit) noexcept {
    rlimit wanted{limit.soft, limit.hard};
    if (::setrlimit(limit.resource, &wanted) == 0) return 0;
    rlimit ceiling{};
    if (::getrlimit(limit.resource, &ceiling) < 0) return -1;
    wanted = {std::min<rlim_t>(limit.soft, ceiling.rlim_max), std::min<rlim_t>(limit.hard, ceiling.rlim_max)};
    return ::setrlimit(limit.resource, &wanted);
}

long become(const sys::identity& who) noexcept {
    // The uid goes last, because changing it gives up CAP_SETGID. These are raw calls because libc's
    // wrappers try to apply the change to every thread of the parent.
    if (::syscall(SYS_setgroups, who.groups.size(), who.groups.data()) < 0) return -1;
    if (::syscall(SYS_setresgid, who.gid, who.gid, who.gid) < 0) return -1;
    return ::syscall(SYS_setresuid, who.uid, who.uid, -1);
}

}  // namespace sbx::confine

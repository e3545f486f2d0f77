#include "sbx/confine/privileges.hpp"

#include "sbx/sys/failure.hpp"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace sbx::confine {
namespace {

std::uint32_t bit_of(capability which) noexcept {
    return 1U << std::to_underlying(which);
}

const char* name_of(capability which) noexcept {
    switch (which) {
        case capability::chown: return "CAP_CHOWN";
        case capability::dac_override: return "CAP_DAC_OVERRIDE";
        case capability::fowner: return "CAP_FOWNER";
        case capability::kill: return "CAP_KILL";
        case capability::setgid: return "CAP_SETGID";
        case capability::setuid: return "CAP_SETUID";
        case capability::net_admin: return "CAP_NET_ADMIN";
        case capability::sys_admin: return "CAP_SYS_ADMIN";
    }
    std::unreachable();
}

struct capability_sets {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    __user_cap_data_struct words[2]{};
};

}  // namespace

std::vector<std::string> missing_capabilities(std::initializer_list<capability> needed) {
    capability_sets held;
    sys::check(::syscall(SYS_capget, &held.header, held.words), "read the capabilities");
    std::vector<std::string> missing;
    for (const capability which : needed) {
        if ((held.words[0].effective & bit_of(which)) == 0) missing.emplace_back(name_of(which));
    }
    return missing;
}

void keep_only(std::initializer_list<capability> kept) {
    capability_sets wanted;
    for (const capability which : kept) wanted.words[0].permitted |= bit_of(which);
    wanted.words[0].effective = wanted.words[0].permitted;
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    sys::check(::syscall(SYS_capset, &wanted.header, wanted.words), "drop capabilities");
}

void become_for_good(const sys::identity& who) {
    sys::check(become(who), "become uid", std::to_string(who.uid));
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
    if (::geteuid() == who.uid) return 0;  // Its keeper has made the change.
    // The uid goes last, because changing it gives up CAP_SETGID. These are raw calls because libc's
    // wrappers try to apply the change to every thread of the parent.
    if (::syscall(SYS_setgroups, who.groups.size(), who.groups.data()) < 0) return -1;
    if (::syscall(SYS_setresgid, who.gid, who.gid, who.gid) < 0) return -1;
    return ::syscall(SYS_setresuid, who.uid, who.uid, -1);
}

}  // namespace sbx::confine

#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/identity.hpp"

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace sbx::confine {

// Numbered as the kernel numbers them.
enum class capability : std::uint8_t {
    chown = 0,
    dac_override = 1,
    fowner = 3,
    fsetid = 4,
    kill = 5,
    setgid = 6,
    setuid = 7,
    setpcap = 8,
    net_bind_service = 10,
    net_admin = 12,
    net_raw = 13,
    sys_chroot = 18,
    sys_ptrace = 19,
    sys_admin = 21,
    mknod = 27,
    audit_write = 29,
    setfcap = 31,
};

constexpr std::uint32_t bits_of(std::initializer_list<capability> some) noexcept {
    std::uint32_t bits = 0;
    for (const capability which : some) bits |= 1U << std::to_underlying(which);
    return bits;
}

// The names, such as `CAP_KILL`, of those that this process lacks.
std::vector<std::string> missing_capabilities(std::initializer_list<capability> needed);

void keep_only(std::initializer_list<capability> kept);

// From now on exec gives nothing: neither a setuid program's uid, nor a capability.
void forbid_new_privileges();

// Leaves no way back to root.
void become_for_good(const sys::identity& who);

// These two are safe in a vfork child. They return -1 with errno on failure.
long apply(const resource_limit& limit) noexcept;

// The saved uid stays as it is, so that nobody can trace the memory that a vfork child shares with
// its parent. exec then overwrites it, and clears the capabilities.
long become(const sys::identity& who) noexcept;

}  // namespace sbx::confine

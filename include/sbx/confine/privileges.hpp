#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/identity.hpp"

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace sbx::confine {

// Numbered as the kernel numbers them.
enum class capability : std::uint8_t {
    chown = 0,
    dac_override = 1,
    fowner = 3,
    kill = 5,
    setgid = 6,
    setuid = 7,
    net_admin = 12,
    sys_admin = 21
};

// The names, such as `CAP_KILL`, of those that this process lacks.
std::vector<std::string> missing_capabilities(std::initializer_list<capability> needed);

// Drops every other capability, and any chance of regaining one through exec.
void keep_only(std::initializer_list<capability> kept);

// Leaves no way back to root.
void become_for_good(const sys::identity& who);

// These two are safe in a vfork child. They return -1 with errno on failure.
long apply(const resource_limit& limit) noexcept;

// The saved uid stays as it is, so that nobody can trace the memory that a vfork child shares with
// its parent. exec then overwrites it, and clears the capabilities.
long become(const sys::identity& who) noexcept;

}  // namespace sbx::confine

#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <string>
#include <vector>

// The kernel's ABI is declared here, because headers lag behind kernels.
namespace sbx::confine::landlock {

using rights = std::uint64_t;

inline constexpr rights execute = 1 << 0;
inline constexpr rights write_file = 1 << 1;
inline constexpr rights read_file = 1 << 2;
inline constexpr rights read_dir = 1 << 3;
inline constexpr rights refer = 1 << 13;
inline constexpr rights truncate = 1 << 14;
inline constexpr rights ioctl_dev = 1 << 15;
inline constexpr rights resolve_unix = 1 << 16;

inline constexpr rights read = read_file | read_dir;
inline constexpr rights read_and_run = read | execute;
inline constexpr rights use_device = read | write_file | truncate | ioctl_dev;
inline constexpr rights everything = ~rights{0};

inline constexpr rights bind_tcp = 1 << 0;
inline constexpr rights connect_tcp = 1 << 1;

inline constexpr rights scope_abstract_sockets = 1 << 0;
inline constexpr rights scope_signals = 1 << 1;

inline constexpr int abi_with_truncate = 3;
inline constexpr int abi_with_tcp = 4;
inline constexpr int abi_with_scopes = 6;
inline constexpr int abi_with_socket_files = 9;

// What a ruleset forbids unless a rule allows it. This is the kernel's `landlock_ruleset_attr`.
struct restrictions {
    rights files = 0;
    rights network = 0;
    rights scopes = 0;

    constexpr restrictions known_to(int abi) const noexcept {
        const int count = abi >= 9 ? 17 : abi >= 5 ? 16 : abi >= 3 ? 15 : abi == 2 ? 14 : abi == 1 ? 13 : 0;
        return {files & ((rights{1} << count) - 1), abi >= abi_with_tcp ? network : 0,
                abi >= abi_with_scopes ? scopes : 0};
    }
};
static_assert(restrictions{everything}.known_to(6).files == 0xffff);
static_assert(restrictions{everything}.known_to(11).files == 0x1ffff);

// 0 if the kernel has no Landlock, or a filter hides it.
int kernel_abi() noexcept;
std::vector<std::string> feature_names(int abi);
std::string describe(int abi);

class ruleset {
public:
    ruleset(restrictions wanted, int abi);

    // Allows these beneath an open directory, or on an open file.
    void add(sys::fd_view target, rights allowed);

    void add_port(std::uint16_t port, rights allowed);

    // Confines the calling thread for good. Safe in a vfork child. Returns -1 with errno on failure.
    long enter() const noexcept;

private:
    restrictions handled_;
    sys::unique_fd fd_;
};

}  // namespace sbx::confine::landlock

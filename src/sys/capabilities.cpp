#include "sbx/sys/capabilities.hpp"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace sbx::sys {
namespace {

struct kernel_sets {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    __user_cap_data_struct words[2]{};

    long get() noexcept { return ::syscall(SYS_capget, &header, words); }
    long set() noexcept { return ::syscall(SYS_capset, &header, words); }
};

}  // namespace

std::uint32_t effective_capabilities() noexcept {
    kernel_sets held;
    held.get();
    return held.words[0].effective;
}

long set_capabilities(std::uint32_t bits) noexcept {
    kernel_sets wanted;
    wanted.words[0].effective = wanted.words[0].permitted = bits;
    return wanted.set();
}

long raise_capabilities() noexcept {
    kernel_sets held;
    if (held.get() < 0) return -1;
    for (__user_cap_data_struct& word : held.words) word.effective = word.permitted;
    return held.set();
}

}  // namespace sbx::sys

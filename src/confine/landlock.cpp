#include "sbx/confine/landlock.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>

namespace sbx::confine::landlock {
namespace {

constexpr long create_ruleset_call = 444;
constexpr long add_rule_call = 445;
constexpr long restrict_self_call = 446;
constexpr int ask_version = 1;
constexpr int path_beneath_rule = 1;
constexpr int port_rule = 2;

struct [[gnu::packed]] path_beneath {
    rights allowed;
    std::int32_t parent_fd;
};

}  // namespace

int kernel_abi() noexcept {
    return static_cast<int>(std::max(::syscall(create_ruleset_call, nullptr, 0, ask_version), 0L));
}

std::vector<std::string> feature_names(int abi) {
    constexpr const char* by_abi[] = {"fs",          "refer",     "truncate",
                                      "no_tcp_bind", "ioctl_dev", "scoped_abstract_unix"};
    return {by_abi, by_abi + std::min(abi, abi_with_scopes)};
}

std::string describe(int abi) {
    return fmt::format("landlock: abi {} [{}]", abi, text::join(feature_names(abi), ", "));
}

ruleset::ruleset(restrictions wanted, int abi)
    : handled_{wanted.known_to(abi)},
      fd_{sys::own(::syscall(create_ruleset_call, &handled_, sizeof handled_, 0),
                   "create a Landlock ruleset")} {}

void ruleset::add(sys::fd_view target, rights allowed) {
    // The kernel refuses a directory's rights on anything else.
    if (!S_ISDIR(sys::status_of(target).st_mode))
        allowed &= execute | write_file | read_file | truncate | ioctl_dev | resolve_unix;
    const path_beneath attribute{allowed & handled_.files, target.raw};
    sys::check(::syscall(add_rule_call, fd_.raw(), path_beneath_rule, &attribute, 0), "add a Landlock rule");
}

void ruleset::add_port(std::uint16_t port, rights allowed) {
    const std::uint64_t attribute[] = {allowed, port};
    sys::check(::syscall(add_rule_call, fd_.raw(), port_rule, attribute, 0), "add a Landlock rule");
}

long ruleset::enter() const noexcept {
    return ::syscall(restrict_self_call, fd_.raw(), 0);
}

}  // namespace sbx::confine::landlock

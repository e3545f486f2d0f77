#include "sbx/app/modes.hpp"
#include "sbx/app/runtime.hpp"
#include "sbx/confine/landlock.hpp"
#include "sbx/sys/directory.hpp"

#include <unistd.h>

namespace sbx::app {
namespace {

// By name, so that it can be removed and made again. Empty if the server cannot reach it by a name.
std::string starting_directory() {
    return sys::link_target(sys::working_directory, "/proc/self/cwd")
        .and_then(sys::canonical_path)
        .value_or("");
}

// Service managers and `env -i` start a server with no HOME, which git and many others need.
sandbox::environment with_home(sandbox::environment env) {
    if (env["HOME"].empty()) {
        const auto account = sys::find_account(fmt::to_string(::geteuid()));
        env["HOME"] = account ? account->home : "/";
    }
    return env;
}

task<> verify_network(process::keeper_slot& keeper) try {
    co_await keeper.verify();
} catch (const sys::failure& error) {
    sys::fail_invalid(fmt::format("this host cannot enforce SBX_NETWORK: {}", error.what()));
}

}  // namespace

task<> serve(const settings& common, const dedicated_settings& chosen) {
    runtime shared{common, {.landlock_abi = common.landlock_abi}};
    confine::policy policy{.may_listen = true};
    auto way_out = sandbox::egress::open(shared.egress(), chosen.network, policy);
    const auto keeper = std::make_shared<process::keeper_slot>(shared.parent(), policy, std::nullopt);
    const bool is_limited = policy.network != confine::network_access::all;
    if (is_limited) co_await verify_network(*keeper);

    api::token_host host = shared.token_host(chosen.access);
    host.network = chosen.network;
    if (common.landlock_abi < confine::landlock::abi_with_tcp)
        host.unavailable["network_allowlist"] = "it needs Landlock ABI 4 (Linux 6.7)";
    sandbox::environment env = sandbox::proxy_variables(policy);
    env.merge(with_home(chosen.env));
    const sandbox::profile base{.env = std::move(env),
                                .directory = starting_directory(),
                                .may_lose_directory = true,  // A command must be able to make it again.
                                .limits = {shared.inherited_descriptor_limit()}};
    const auto box = host.dedicated = std::make_shared<sandbox::sandbox>(
        keeper, files::root{.trees = {{base.directory, base.directory}}, .home = base.env.at("HOME")}, base,
        std::move(way_out));
    api::token_service api{std::move(host)};
    runtime::mode current{.name = "dedicated",
                          .needs_credentials = chosen.access.token.has_value(),
                          .details = !is_limited                 ? ""
                                     : box->way_out() != nullptr ? ", network: allowlist"
                                                                 : ", network: none",
                          .announce_end = [box] { box->expect_end(process::exit_reason::shutdown); },
                          .close = [box] { return box->close(process::exit_reason::shutdown); }};
    if (const auto timeout = chosen.access.idle_timeout)
        current.until_idle = [box, timeout] { return box->until_idle(*timeout); };
    co_await shared.serve(api, std::move(current));
}

}  // namespace sbx::app

#pragma once

#include "sbx/confine/fence.hpp"
#include "sbx/confine/image_view.hpp"
#include "sbx/confine/metadata_guard.hpp"
#include "sbx/confine/path_rules.hpp"
#include "sbx/confine/policy.hpp"
#include "sbx/confine/socket_pinner.hpp"

#include <optional>

namespace sbx::confine {

struct confinement {
    // Set if the caller can end all of its descendants with one signal.
    std::optional<fence> around_commands;

    // Rules that each command must still enter. They are left for it when it shares the caller's
    // uid, because only a nested domain then keeps it from signalling the caller.
    std::optional<landlock::ruleset> for_each_command;

    // At most one of these. The caller must answer its calls.
    std::optional<metadata_guard> guard;
    std::optional<socket_pinner> pinner;

    // In a network namespace with an allowlist. The caller must hand it to the server.
    sys::unique_fd proxy_listener;

    // Each command must enter it.
    std::optional<user_namespace> users;

    std::optional<image_view> image;
};

// Applies a policy to the calling process, and so to all that it starts. Throws if any step fails.
confinement enter(const host_policy& host, const policy& wanted, const std::vector<path_rule>& system);

}  // namespace sbx::confine

#pragma once

#include "sbx/confine/landlock.hpp"
#include "sbx/confine/policy.hpp"

#include <optional>
#include <string>
#include <vector>

namespace sbx::confine {

// Places that hold credentials on many hosts. The server's own directories are added to these.
std::vector<std::string> secret_places();

struct path_rule {
    std::string path;  // Canonical.
    landlock::rights allowed;
};

// What every confined command may use. Resolving the paths is most of the work, and is done once.
std::vector<path_rule> system_rules(const host_policy& host);

// Nothing if Landlock has no part in the policy. In a private view, the view must have been built.
std::optional<landlock::ruleset> rules_for(const host_policy& host, const policy& wanted,
                                           const std::vector<path_rule>& system);

}  // namespace sbx::confine

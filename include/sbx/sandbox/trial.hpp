#pragma once

#include "sbx/process/supervisor.hpp"

#include <string>

// Finds out what this host can enforce by trying it.
namespace sbx::sandbox {

// Starts a keeper and ends it again. Throws the reason if it cannot enter the policy.
task<> try_confinement(process::supervisor& parent, confine::policy sample);

// The same, but they give the reason; empty if it works.
task<std::string> obstacle_to(process::supervisor& parent, confine::policy sample);
task<std::string> try_private_view(process::supervisor& parent);

}  // namespace sbx::sandbox

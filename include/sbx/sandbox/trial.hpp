#pragma once

#include "sbx/images/store.hpp"
#include "sbx/process/supervisor.hpp"

#include <expected>
#include <string>

// Finds out what this host can enforce by trying it.
namespace sbx::sandbox {

// Starts a keeper and ends it again. Throws the reason if it cannot enter the policy.
task<> try_confinement(process::supervisor& parent, confine::policy sample);

// The same, but they give the reason; empty if it works.
task<std::string> obstacle_to(process::supervisor& parent, confine::policy sample);
task<std::string> try_private_view(process::supervisor& parent);
task<std::string> try_allowlist(process::supervisor& parent);  // With no network namespace.
task<std::string> try_images(process::supervisor& parent, images::store& store, uid_t first_id);

// Or the reason why this host cannot have one. Throws if it is of a newer format.
std::expected<images::store, std::string> open_store(const std::string& path);

}  // namespace sbx::sandbox

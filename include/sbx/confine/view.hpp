#pragma once

#include "sbx/confine/user_namespace.hpp"

#include <optional>

namespace sbx::confine {

// The `clone` flags of the process that will apply `wanted`.
int namespaces_for(const policy& wanted) noexcept;

// Gives those namespaces their own /proc and loopback. The caller must be their first process.
void begin_view(const policy& wanted);

// Lays out the mounts of a private view of the host's own files.
void lay_out_host(const host_policy& host, const policy& wanted, const std::optional<user_namespace>& users);

}  // namespace sbx::confine

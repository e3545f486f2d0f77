#pragma once

#include "sbx/confine/policy.hpp"

namespace sbx::confine {

// The `clone` flags of the process that will apply `wanted`.
int namespaces_for(const policy& wanted) noexcept;

// Lays out the mounts of a private view. The caller must be the first process of those namespaces.
void build_view(const host_policy& host, const policy& wanted);

}  // namespace sbx::confine

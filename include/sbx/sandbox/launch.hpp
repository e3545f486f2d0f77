#pragma once

#include "sbx/sandbox/request.hpp"
#include "sbx/sandbox/session.hpp"
#include "sbx/sys/identity.hpp"

namespace sbx::sandbox {

// Adds to the request's own variables those of its user and its terminal.
void add_implied_variables(exec_request& request, const environment& inherited,
                           const std::optional<sys::account>& user);

// Merges a request with its sandbox's profile, its session's state and its user's account. Takes the
// program out of the request.
process::launch_order plan_launch(exec_request& request, const profile& base, const session_state* session,
                                  const std::optional<sys::account>& user);

}  // namespace sbx::sandbox

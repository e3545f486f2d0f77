#pragma once

#include "sbx/sandbox/request.hpp"
#include "sbx/sandbox/session.hpp"
#include "sbx/sys/identity.hpp"

namespace sbx::sandbox {

// Merges a request with its sandbox's profile, its session's state and its user's account. Takes the
// program out of the request.
process::launch_order plan_launch(exec_request& request, const profile& base, const session_state* session,
                                  const std::optional<sys::account>& user);

}  // namespace sbx::sandbox

#pragma once

#include "sbx/sys/fd.hpp"

#include <string_view>

// The helper is a fresh run of this binary with an empty environment. It never holds a token, and it
// stays small, so the keepers that it forks are clean and cheap however large the server grows.
namespace sbx::keeper {

// The helper's argv[0].
inline constexpr std::string_view helper_name = "sbx-helper";

pid_t start_helper(sys::fd_view far_end);

// The helper's `main`.
int run_helper();

}  // namespace sbx::keeper

#pragma once

#include "sbx/sandbox/sandbox.hpp"

#include <optional>
#include <string>
#include <string_view>

// The image's own tar, gzip and cp, run as commands of the sandbox. So they have exactly its rights.
namespace sbx::sandbox {

inline constexpr std::size_t complaint_bytes = 2 << 10;  // Of a tool's stderr. The rest is dropped.

// An empty `directory` is the sandbox's default one.
task<running> run_tool(sandbox& box, std::string directory, argument_list argv, process::run_options options);

// Sees a tool with `merge_stderr` to its end. Returns what it said if it failed.
task<std::optional<std::string>> complaint_of(process::output_reader& tool);

// `operation` completes "cannot ".
[[noreturn]] void fail_with_complaint(const sandbox& box, std::string_view operation,
                                      std::string_view complaint);

}  // namespace sbx::sandbox

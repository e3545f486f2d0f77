#pragma once

#include "sbx/sandbox/sandbox.hpp"

#include <optional>
#include <string>
#include <string_view>

// The image's own tar, gzip and cp, run as commands of the sandbox. So they have exactly its rights.
namespace sbx::sandbox {

inline constexpr std::size_t complaint_bytes = 2 << 10;  // Of a tool's stderr. The rest is dropped.

struct tool {
    argument_list argv;
    std::string directory;            // Empty: the sandbox's default one.
    std::optional<std::string> user;  // Likewise.
    std::string gnu_tar_options;      // Other tars do not see them.
};

task<running> run_tool(sandbox& box, tool wanted, process::run_options options);

// Whether a line of a tool's is about something that leaves its result as it should be.
using excuse = bool (*)(std::string_view line);
bool is_about_metadata(std::string_view line);

// Sees a tool with `merge_stderr` to its end. Returns what it said if it failed.
task<std::optional<std::string>> complaint_of(process::output_reader& output,
                                              excuse is_excused = is_about_metadata);

// `operation` completes "cannot ".
[[noreturn]] void fail_with_complaint(const sandbox& box, std::string_view operation,
                                      std::string_view complaint);

}  // namespace sbx::sandbox

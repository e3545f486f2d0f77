#pragma once

#include "sbx/files/root.hpp"

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace sbx::files {

enum class reach : std::uint8_t { one_directory, whole_tree };

// Is given each entry's path relative to the listed directory. Returns false to refuse the entry
// and end the page.
using entry_visitor = std::function<bool(std::string_view name, const sys::file_status& status)>;

// Visits the entries that sort bytewise after `after`. Returns whether one was refused.
bool list(const path& where, reach how_far, std::string_view after, const entry_visitor& visit);

}  // namespace sbx::files

#pragma once

#include "sbx/files/root.hpp"

#include <cstdint>
#include <functional>
#include <string_view>

namespace sbx::files {

enum class reach : std::uint8_t { one_directory, whole_tree };

// Is given each entry's path relative to the listed directory. Returns false to refuse the entry
// and end the page.
using entry_visitor = std::function<bool(std::string_view name, const sys::file_status& status)>;

// Visits the entries that sort bytewise after `after`. Returns whether one was refused.
// Memory grows with `expected_entries`, not with a directory. A visitor may take more, at the cost of
// reading the directory again.
bool list(const path& where, reach how_far, std::string_view after, const entry_visitor& visit,
          std::size_t expected_entries = 50'000);

// Frees the names that have been kept for pages still to come.
void forget_read_ahead();

}  // namespace sbx::files

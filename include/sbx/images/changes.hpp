#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace sbx::images {

enum class change : std::uint8_t { added, modified, deleted };

// Is given each path without its leading slash. Returns false to refuse it and end the page.
using change_visitor = std::function<bool(std::string_view name, change kind)>;

// Compares what overlayfs shows of all these layers with what it shows of all but the first `own_count`. They
// come topmost first. Visits the paths that sort bytewise after `after`, and returns whether one was refused.
bool list_changes(std::span<const std::string> layers, std::size_t own_count, std::string_view after,
                  const change_visitor& visit);

}  // namespace sbx::images

#pragma once

#include "sbx/text/strings.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::log {

enum class level : std::uint8_t { debug = 1, info, warn, error, off = 6 };  // As in spdlog.

std::optional<level> parse_level(std::string_view name);

// Lines go to stderr, and with a directory also to one file a day there. A thread writes them, so
// that no caller waits. Those that find 1 MiB of others waiting are dropped, and counted.
void configure(level threshold, const std::optional<std::string>& directory);

// Waits until all lines are written, but not for a reader that has stopped.
void flush();

bool enabled(level severity) noexcept;

// Control characters are replaced, so that no user's text can forge a line.
void write(level severity, std::string line) noexcept;

template <class... Parts>
void debug(fmt::format_string<Parts...> format, Parts&&... parts) {
    if (enabled(level::debug)) write(level::debug, fmt::format(format, std::forward<Parts>(parts)...));
}

template <class... Parts>
void info(fmt::format_string<Parts...> format, Parts&&... parts) {
    write(level::info, fmt::format(format, std::forward<Parts>(parts)...));
}

template <class... Parts>
void warn(fmt::format_string<Parts...> format, Parts&&... parts) {
    write(level::warn, fmt::format(format, std::forward<Parts>(parts)...));
}

}  // namespace sbx::log

#pragma once

#include <fmt/format.h>

#include <charconv>
#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::text {

// A user's text as the operand of a message: in quotes, and cut if it is long.
std::string quoted(std::string_view operand);

// The whole of `text` as a number, or nothing.
template <std::integral Number>
std::optional<Number> parse_integer(std::string_view text, int base = 10) noexcept {
    Number value{};
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value, base);
    if (error != std::errc{} || stop != end) return std::nullopt;
    return value;
}

std::optional<double> parse_decimal(std::string_view text);
std::optional<bool> parse_boolean(std::string_view text) noexcept;

bool equal_ignoring_case(std::string_view left, std::string_view right) noexcept;
std::string lower_case(std::string_view text);  // Of ASCII letters.
std::string_view trim(std::string_view text) noexcept;

// Removes the text up to the first separator, and the separator, from `rest`. Returns that text.
std::string_view take_until(std::string_view& rest, char separator) noexcept;

// The trimmed, non-empty items of a list.
std::vector<std::string> split_list(std::string_view list, char separator);
std::string join(std::span<const std::string> items, std::string_view separator);

}  // namespace sbx::text

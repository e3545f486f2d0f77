#include "sbx/text/strings.hpp"

#include "sbx/text/utf8.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace sbx::text {

std::string quoted(std::string_view operand) {
    constexpr std::size_t longest = 1024;
    const bool is_cut = operand.size() > longest;
    std::string shown{is_cut ? whole_characters(operand.substr(0, longest)) : operand};
    // An exception's message would end there.
    for (std::size_t at = 0; (at = shown.find('\0', at)) != shown.npos;) shown.replace(at, 1, "\\0");
    return fmt::format("'{}{}'", shown, is_cut ? "..." : "");
}

std::optional<double> parse_decimal(std::string_view text) {
    if (text.empty() || text.find_first_not_of("0123456789.eE+-") != text.npos) return std::nullopt;
    const std::string terminated{text};
    char* stop = nullptr;
    const double value = std::strtod(terminated.c_str(), &stop);
    if (*stop != '\0' || !std::isfinite(value)) return std::nullopt;
    return value;
}

std::optional<bool> parse_boolean(std::string_view text) noexcept {
    if (text == "1" || equal_ignoring_case(text, "true")) return true;
    if (text == "0" || equal_ignoring_case(text, "false")) return false;
    return std::nullopt;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) noexcept {
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c; };
    return std::ranges::equal(left, right, {}, lower, lower);
}

std::string lower_case(std::string_view text) {
    std::string lowered{text};
    for (char& letter : lowered) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return lowered;
}

std::string_view trim(std::string_view text) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == text.npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string_view take_until(std::string_view& rest, char separator) noexcept {
    const std::string_view taken = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(rest.size(), taken.size() + 1));
    return taken;
}

std::vector<std::string> split_list(std::string_view list, char separator) {
    std::vector<std::string> items;
    while (!list.empty()) {
        const std::string_view item = trim(take_until(list, separator));
        if (!item.empty()) items.emplace_back(item);
    }
    return items;
}

std::string join(std::span<const std::string> items, std::string_view separator) {
    return fmt::to_string(fmt::join(items, separator));
}

}  // namespace sbx::text

#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::text {

// One argument of `cat`: borrowed text, or an integer in decimal.
class fragment {
public:
    fragment(std::string_view text) noexcept : text_{text} {}
    fragment(const std::string& text) noexcept : text_{text} {}
    fragment(const char* text) noexcept : text_{text} {}
    template <std::integral Number>
    fragment(Number value) noexcept
        : text_{digits_, std::to_chars(digits_, digits_ + sizeof digits_, value).ptr} {}
    fragment(char) = delete;
    fragment(const fragment&) = delete;
    fragment& operator=(const fragment&) = delete;

    std::string_view view() const noexcept { return text_; }

private:
    char digits_[20];
    std::string_view text_;
};

void append_all(std::string& out, std::initializer_list<fragment> parts);

template <class... Parts>
void append(std::string& out, const Parts&... parts) {
    append_all(out, {fragment{parts}...});
}

// Stands in for std::format, which would be a tenth of the binary.
template <class... Parts>
std::string cat(const Parts&... parts) {
    std::string out;
    append(out, parts...);
    return out;
}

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
std::string to_digits(std::uint64_t value, int base);

bool equal_ignoring_case(std::string_view left, std::string_view right) noexcept;
std::string_view trim(std::string_view text) noexcept;

// Removes the text up to the first separator, and the separator, from `rest`. Returns that text.
std::string_view take_until(std::string_view& rest, char separator) noexcept;

// The trimmed, non-empty items of a list.
std::vector<std::string> split_list(std::string_view list, char separator);
std::string join(std::span<const std::string> items, std::string_view separator);

}  // namespace sbx::text

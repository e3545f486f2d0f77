#include "sbx/text/encoding.hpp"

#include "sbx/text/strings.hpp"

#include <array>

namespace sbx::text {
namespace {

constexpr std::string_view standard_alphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr std::string_view url_alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::uint8_t not_a_digit = 0xFF;

constexpr auto digit_values = [] {
    std::array<std::uint8_t, 256> values{};
    values.fill(not_a_digit);
    for (std::uint8_t i = 0; i < 64; ++i) values[standard_alphabet[i]] = values[url_alphabet[i]] = i;
    return values;
}();

std::optional<char> hex_pair(std::string_view digits) noexcept {
    const auto value = digits.size() == 2 ? parse_integer<unsigned char>(digits, 16) : std::nullopt;
    return value.transform([](unsigned char byte) { return static_cast<char>(byte); });
}

}  // namespace

void append_base64(std::string& out, std::string_view bytes, base64_style style) {
    const std::string_view alphabet = style == base64_style::url_unpadded ? url_alphabet : standard_alphabet;
    const std::size_t used = out.size();
    const std::size_t size = used + ((bytes.size() + 2) / 3 * 4);
    const auto at = [bytes](std::size_t i) -> unsigned { return static_cast<unsigned char>(bytes[i]); };
    out.resize_and_overwrite(size, [=](char* data, std::size_t) {
        char* to = data + used;
        const auto put = [&](unsigned group) {
            for (const int shift : {18, 12, 6, 0}) *to++ = alphabet[(group >> shift) & 63];
        };
        std::size_t i = 0;
        for (; i + 3 <= bytes.size(); i += 3) put(at(i) << 16 | at(i + 1) << 8 | at(i + 2));
        if (i < bytes.size()) put(at(i) << 16 | (i + 1 < bytes.size() ? at(i + 1) << 8 : 0));
        return size;
    });
    const std::size_t padding = (3 - (bytes.size() % 3)) % 3;
    out.resize(size - padding);
    if (style == base64_style::standard_padded) out.append(padding, '=');
}

std::string to_base64(std::string_view bytes, base64_style style) {
    std::string out;
    append_base64(out, bytes, style);
    return out;
}

std::optional<std::string> from_base64(std::string_view text) {
    text = text.substr(0, text.find_last_not_of("=\r\n") + 1);
    std::string bytes(text.size() * 3 / 4, '\0');
    char* to = bytes.data();
    unsigned group = 0;
    int bits = 0;
    for (const char c : text) {
        const std::uint8_t value = digit_values[static_cast<unsigned char>(c)];
        if (value == not_a_digit) {
            if (c == '\r' || c == '\n') continue;
            return std::nullopt;
        }
        group = group << 6 | value;
        bits += 6;
        if (bits < 8) continue;
        bits -= 8;
        *to++ = static_cast<char>(group >> bits);
    }
    if (bits == 6) return std::nullopt;
    bytes.resize(to - bytes.data());
    return bytes;
}

std::string to_hex(std::string_view bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text;
    for (const char byte : bytes) {
        text += digits[(byte >> 4) & 15];
        text += digits[byte & 15];
    }
    return text;
}

std::optional<std::string> from_hex(std::string_view text) {
    std::string bytes;
    for (std::size_t i = 0; i < text.size(); i += 2) {
        const auto byte = hex_pair(text.substr(i, 2));
        if (!byte) return std::nullopt;
        bytes += *byte;
    }
    return bytes;
}

std::string from_query_encoding(std::string_view text) {
    std::string bytes;
    bytes.reserve(text.size());
    for (std::size_t i = 0; i < text.size(); ++i) {
        const auto escaped = text[i] == '%' ? hex_pair(text.substr(i + 1, 2)) : std::nullopt;
        bytes += escaped.value_or(text[i] == '+' ? ' ' : text[i]);
        if (escaped) i += 2;
    }
    return bytes;
}

}  // namespace sbx::text

#include "sbx/text/encoding.hpp"

#include "sbx/text/strings.hpp"

#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <cstring>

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

constexpr std::size_t block_bytes = 12;
constexpr std::size_t block_digits = 16;

// Reads two bytes more than it encodes.
void encode_block(const char* from, char* to, std::string_view alphabet) noexcept {
    using words = std::uint64_t __attribute__((vector_size(block_digits)));
    using digits = signed char __attribute__((vector_size(block_digits)));
    const auto six_bytes = [](const char* first) {
        std::uint64_t word = 0;
        std::memcpy(&word, first, sizeof word);
        return std::byteswap(word) >> 16;
    };
    // Halved three times over, until each six bits have a byte of their own.
    words bits{six_bytes(from), six_bytes(from + 6)};
    bits = (bits >> 24) | ((bits & 0xFFFFFF) << 32);
    bits = ((bits >> 12) & 0x00000FFF00000FFF) | ((bits & 0x00000FFF00000FFF) << 16);
    bits = ((bits >> 6) & 0x003F003F003F003F) | ((bits & 0x003F003F003F003F) << 8);
    const auto values = std::bit_cast<digits>(bits);
    // The alphabet is five runs of consecutive characters, each at its own distance from its values.
    digits distance{};
    constexpr signed char firsts[] = {0, 26, 52, 62, 63};
    for (const signed char first : firsts)
        distance = values >= first ? digits{} + static_cast<signed char>(alphabet[first] - first) : distance;
    const digits spelled = values + distance;
    std::memcpy(to, &spelled, sizeof spelled);
}

// False, with nothing written, unless all four are digits.
bool decode_group(const char* from, char* to) noexcept {
    unsigned group = 0;
    unsigned seen = 0;
    for (int i = 0; i < 4; ++i) {
        const unsigned value = digit_values[static_cast<unsigned char>(from[i])];
        group = group << 6 | value;
        seen |= value;
    }
    if (seen == not_a_digit) return false;
    for (const int shift : {16, 8, 0}) *to++ = static_cast<char>(group >> shift);
    return true;
}

}  // namespace

void append_base64(std::string& out, std::string_view bytes, base64_style style) {
    // For the last block, and so that a closing quote does not copy it all.
    constexpr std::size_t slack = 256;
    const std::string_view alphabet = style == base64_style::url_unpadded ? url_alphabet : standard_alphabet;
    const std::size_t used = out.size();
    const std::size_t size = used + ((bytes.size() + 2) / 3 * 4);
    out.resize_and_overwrite(size + slack, [=](char* data, std::size_t) {
        std::array<char, block_bytes + 2> padded{};
        char* to = data + used;
        for (std::size_t i = 0; i < bytes.size(); i += block_bytes, to += block_digits) {
            const bool is_short = bytes.size() - i < padded.size();
            if (is_short) {
                padded = {};
                bytes.copy(padded.data(), padded.size(), i);
            }
            encode_block(is_short ? padded.data() : &bytes[i], to, alphabet);
        }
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
    for (std::size_t i = 0; i < text.size(); ++i) {
        for (; bits == 0 && text.size() - i > 4 && decode_group(&text[i], to); i += 4) to += 3;
        const char c = text[i];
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
    return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span{bytes}), ""));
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

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sbx::text {

constexpr bool is_continuation(char byte) noexcept {
    return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

struct sequence {
    enum class state : std::uint8_t { valid, invalid, unfinished };
    std::size_t length;  // Of an invalid one: the bytes that a single U+FFFD replaces.
    state status;
};

// The first character of `bytes`, which must not be empty (Unicode, table 3-7).
constexpr sequence first_sequence(std::string_view bytes) noexcept {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    if (lead < 0x80) return {1, sequence::state::valid};
    if (lead < 0xC2 || lead > 0xF4) return {1, sequence::state::invalid};
    const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (std::size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
        if (i == bytes.size()) return {i, sequence::state::unfinished};
        const auto byte = static_cast<unsigned char>(bytes[i]);
        if (byte < low || byte > high) return {i, sequence::state::invalid};
    }
    return {length, sequence::state::valid};
}

bool is_utf8(std::string_view bytes) noexcept;

// `bytes` without a last character that more bytes could still finish.
std::string_view whole_characters(std::string_view bytes) noexcept;

// `bytes` without the remains of a character that was cut off before them.
std::string_view from_character_start(std::string_view bytes) noexcept;

}  // namespace sbx::text

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::text {

enum class base64_style : std::uint8_t { standard_padded, url_unpadded };

void append_base64(std::string& out, std::string_view bytes, base64_style style);
std::string to_base64(std::string_view bytes, base64_style style);

// Takes either alphabet, with or without padding and line breaks.
std::optional<std::string> from_base64(std::string_view text);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view text);

// Decodes one name or value of a query string. A `%` that starts no escape stands for itself.
std::string from_query_encoding(std::string_view text);

}  // namespace sbx::text

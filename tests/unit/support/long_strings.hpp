#pragma once

#include "sbx/api/json_parse.hpp"
#include "sbx/sys/failure.hpp"

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace sbx::test {

// A document whose field is long enough to bypass the library's lexer, and ends with `spelling`.
inline std::string with_long_string(std::string_view spelling, std::size_t plain_bytes = 512) {
    return R"({"a":")" + std::string(plain_bytes, 'x') + std::string{spelling} + R"("})";
}

// The same value, or a refusal where nlohmann/json alone refuses.
inline bool parses_as_the_library_does(std::string_view document) {
    const auto expected = nlohmann::json::parse(document, nullptr, false);
    const bool is_valid = !expected.is_discarded() && !document.contains('\0');
    try {
        return api::parse_json(document, "it") == expected && is_valid;
    } catch (const sys::failure&) {
        return !is_valid;
    }
}

}  // namespace sbx::test

#pragma once

#include "sbx/text/json_string.hpp"

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace sbx::test {

// Each edge of Unicode's table 3-7, and each byte that JSON spells specially.
inline constexpr std::string_view valid_characters[] = {
    "a",      " ",       "\"",     "\\",         "/",          "\b",        "\f",     "\n",     "\r",
    "\t",     {"\0", 1}, "\x1F",   "\x7F",       "\u0080",     "\u0084",    "\u0085", "\u0086", "\u00C5",
    "\u07FF", "\u0800",  "\u2027", "\u2028",     "\u2029",     "\u2068",    "\u20AC", "\u3028", "\uD7FF",
    "\uE000", "\uFFFD",  "\uFFFF", "\U00010000", "\U0001F600", "\U0010FFFF"};

// Strays, overlong forms, surrogates, values past U+10FFFF, and characters that stop early.
inline constexpr std::string_view invalid_sequences[] = {"\x80",
                                                         "\xBF",
                                                         "\xC0\x80",
                                                         "\xC1\xBF",
                                                         "\xE0\x9F\xBF",
                                                         "\xED\xA0\x80",
                                                         "\xED\xBF\xBF",
                                                         "\xF0\x8F\xBF\xBF",
                                                         "\xF4\x90\x80\x80",
                                                         "\xF5\x80\x80\x80",
                                                         "\xF8\x88\x80\x80\x80",
                                                         "\xFE",
                                                         "\xFF",
                                                         "\xC2",
                                                         "\xE2",
                                                         "\xE2\x80",
                                                         "\xF0",
                                                         "\xF0\x9F",
                                                         "\xF0\x9F\x98",
                                                         "\xE2\x82\xAC\x80"};

// What nlohmann/json writes between the quotes, with the three Unicode line ends escaped as well.
inline std::string reference_escaped(std::string_view bytes) {
    std::string text = nlohmann::json(bytes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    using spelling = std::pair<std::string_view, std::string_view>;
    for (const auto& [raw, spelled] :
         {spelling{"\u0085", "\\u0085"}, spelling{"\u2028", "\\u2028"}, spelling{"\u2029", "\\u2029"}}) {
        for (std::size_t at = 0; (at = text.find(raw, at)) != text.npos;)
            text.replace(at, raw.size(), spelled);
    }
    return text.substr(1, text.size() - 2);
}

inline std::string escaped(std::string_view bytes) {
    const std::vector<char> exact{bytes.begin(), bytes.end()};  // So that ASan sees a read past the end.
    std::string out;
    text::append_escaped(out, {exact.data(), exact.size()});
    return out;
}

}  // namespace sbx::test

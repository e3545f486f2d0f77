#include "sbx/api/json_parse.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/json_unescape.hpp"
#include "sbx/text/strings.hpp"

#include <nlohmann/json.hpp>

namespace sbx::api {
namespace {

using nlohmann::json;

constexpr int most_depth = 64;
constexpr std::size_t most_values = 1'000'000;  // A parsed value takes many times the room of its text.
constexpr std::size_t long_string_bytes = 512;

// Refuses what would be costly to parse. Gives the insides of the top-level fields' long strings.
std::vector<std::string_view> survey(std::string_view document, std::string_view what) {
    std::vector<std::string_view> long_strings;
    int depth = 0;
    std::size_t values = 0;
    bool is_value = false;
    for (std::size_t i = 0; i < document.size(); ++i) {
        const char c = document[i];
        if (c == '"') {
            const std::size_t start = i + 1;
            i = start + text::string_length(document.substr(start));
            if (depth == 1 && is_value && i - start >= long_string_bytes)
                long_strings.push_back(document.substr(start, i - start));
        }
        if (c == ':' || c == ',') is_value = c == ':';
        if (c == ']' || c == '}') --depth;
        if ((c == '[' || c == '{') && ++depth > most_depth)
            sys::fail_invalid(text::cat(what, " is JSON nested past the depth limit of ", most_depth));
        if (c == ',' && ++values > most_values)
            sys::fail(sys::cause::too_large, text::cat(what, " has more than ", most_values, " JSON values"));
    }
    return long_strings;
}

// The library's lexer takes 10 ms for each MiB of a string, and holds it three times over. So it is given
// the document with a short, unguessable name in place of each long one. Nothing if anything is invalid.
std::optional<json> parse_around(std::string_view document, std::span<const std::string_view> long_strings) {
    const std::string nonce = sys::random_hex(16);
    std::map<std::string, std::string> set_aside;
    std::string outline;
    const char* copied = document.data();
    for (const std::string_view inside : long_strings) {
        auto meaning = text::unescaped(inside);
        if (!meaning) return std::nullopt;
        const std::string name = text::cat(nonce, set_aside.size());
        text::append(outline, std::string_view{copied, inside.data()}, name);
        set_aside[name] = *std::move(meaning);
        copied = inside.data() + inside.size();
    }
    outline += document.substr(copied - document.data());
    json parsed = json::parse(std::string_view{outline}, nullptr, false);
    if (!parsed.is_object() || outline.contains('\0')) return std::nullopt;
    for (auto& [name, value] : parsed.get_ref<json::object_t&>()) {
        auto* const given = value.get_ptr<std::string*>();
        if (const auto found = given != nullptr ? set_aside.find(*given) : set_aside.end();
            found != set_aside.end())
            *given = std::move(found->second);
    }
    return parsed;
}

}  // namespace

json parse_json(std::string_view document, std::string_view what) {
    if (const auto long_strings = survey(document, what); !long_strings.empty()) {
        if (auto parsed = parse_around(document, long_strings)) return *std::move(parsed);
    }
    // The library takes a NUL for the end of the document.
    if (document.contains('\0'))
        sys::fail_invalid(
            text::cat(what, " is not valid JSON: it holds a NUL byte; it must be UTF-8, not UTF-16"));
    try {
        return text::trim(document).empty() ? json::object() : json::parse(document);
    } catch (const json::exception& error) {
        std::string_view detail = error.what();
        text::take_until(detail, ' ');
        // What follows repeats the input, which may be long or secret.
        sys::fail_invalid(
            text::cat(what, " is not valid JSON: ",
                      detail.substr(0, std::min<std::size_t>(detail.find("; last read"), 300))));
    }
}

}  // namespace sbx::api

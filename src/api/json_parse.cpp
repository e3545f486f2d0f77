#include "sbx/api/json_parse.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <nlohmann/json.hpp>

namespace sbx::api {
namespace {

using nlohmann::json;

constexpr int max_depth = 64;
constexpr std::size_t max_values = 1'000'000;  // A parsed value takes many times the room of its text.

// Refuses what would be costly to parse.
void require_modest(std::string_view document, std::string_view what) {
    int depth = 0;
    std::size_t values = 0;
    for (std::size_t i = 0; i < document.size(); ++i) {
        const char c = document[i];
        if (c == '"') {
            while (++i < document.size() && document[i] != '"') i += document[i] == '\\' ? 1 : 0;
        }
        if (c == ']' || c == '}') --depth;
        if ((c == '[' || c == '{') && ++depth > max_depth)
            sys::fail_invalid(fmt::format("{} is JSON nested past the depth limit of {}", what, max_depth));
        if (c == ',' && ++values > max_values)
            sys::fail(sys::cause::too_large,
                      fmt::format("{} has more than {} JSON values", what, max_values));
    }
}

}  // namespace

json parse_json(std::string_view document, std::string_view what) {
    require_modest(document, what);
    // The library takes a NUL for the end of the document.
    if (document.contains('\0'))
        sys::fail_invalid(
            fmt::format("{} is not valid JSON: it holds a NUL byte; it must be UTF-8, not UTF-16", what));
    try {
        return text::trim(document).empty() ? json::object() : json::parse(document);
    } catch (const json::exception& error) {
        std::string_view detail = error.what();
        text::take_until(detail, ' ');
        // What follows repeats the input, which may be long or secret.
        sys::fail_invalid(
            fmt::format("{} is not valid JSON: {}", what,
                        detail.substr(0, std::min<std::size_t>(detail.find("; last read"), 300))));
    }
}

}  // namespace sbx::api

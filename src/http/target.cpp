#include "sbx/http/target.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::http {
namespace {

template <class Value>
std::optional<Value> parsed(const query& from, std::string_view name, std::string_view expected, auto parse) {
    const auto given = from.text(name);
    if (!given || given->empty()) return std::nullopt;
    const std::optional<Value> value = parse(*given);
    if (!value)
        sys::fail_invalid(
            fmt::format("parameter '{}' must be {}, not {}", name, expected, text::quoted(*given)));
    return value;
}

}  // namespace

target target::split(std::string_view whole) noexcept {
    std::string_view origin;
    if (const std::size_t scheme_end = whole.find("://");
        !whole.starts_with('/') && scheme_end != whole.npos) {
        origin = whole.substr(0, whole.find_first_of("/?", scheme_end + 3));
        whole.remove_prefix(origin.size());
    }
    const std::size_t mark = std::min(whole.find('?'), whole.size());
    return {origin, whole.substr(0, mark), whole.substr(mark)};
}

query::query(std::string_view encoded) {
    if (encoded.starts_with('?')) encoded.remove_prefix(1);
    while (!encoded.empty()) {
        std::string_view value = text::take_until(encoded, '&');
        if (value.empty()) continue;
        const std::string_view name = text::take_until(value, '=');
        parameters_.emplace_back(text::from_query_encoding(name), text::from_query_encoding(value));
    }
}

void query::allow_only(std::string_view known) const {
    for (auto given = parameters_.begin(); given != parameters_.end(); ++given) {
        const std::string& name = given->first;
        bool is_known = false;
        for (std::string_view rest = known; !is_known && !rest.empty();)
            is_known = text::take_until(rest, ' ') == name;
        if (!is_known)
            sys::fail_invalid(
                fmt::format("unknown parameter {}; this route takes {}", text::quoted(name),
                            known.empty() ? "none" : text::join(text::split_list(known, ' '), ", ")));
        if (std::any_of(parameters_.begin(), given,
                        [&](const auto& earlier) { return earlier.first == name; }))
            sys::fail_invalid(fmt::format("parameter '{}' is given twice", name));
    }
}

std::optional<std::string> query::text(std::string_view name) const {
    for (const auto& [known, value] : parameters_) {
        if (known == name) return value;
    }
    return std::nullopt;
}

std::string query::required(std::string_view name) const {
    auto value = text(name);
    if (!value || value->empty()) sys::fail_invalid(fmt::format("parameter '{}' is required", name));
    return *std::move(value);
}

std::optional<bool> query::flag(std::string_view name) const {
    return parsed<bool>(*this, name, "1, 0, true or false", text::parse_boolean);
}

std::optional<std::uint64_t> query::count(std::string_view name) const {
    return parsed<std::uint64_t>(*this, name, "a whole number of 0 or more",
                                 [](std::string_view given) -> std::optional<std::uint64_t> {
                                     const auto number = text::parse_integer<std::int64_t>(given);
                                     return number >= 0 ? number : std::nullopt;
                                 });
}

std::optional<double> query::seconds(std::string_view name, int most) const {
    return parsed<double>(*this, name, fmt::format("a number of seconds from 0 to {}", most),
                          [most](std::string_view given) {
                              const auto number = text::parse_decimal(given);
                              return number >= 0 && number <= most ? number : std::nullopt;
                          });
}

bool matches(std::string_view pattern, std::string_view path, captures& found) noexcept {
    constexpr std::string_view rest = "/{rest}";
    for (std::string_view& capture : found) {
        const std::size_t hole = pattern.find("/{");
        if (hole == pattern.npos) break;
        if (!path.starts_with(pattern.substr(0, hole))) return false;
        path.remove_prefix(hole);
        pattern.remove_prefix(hole);
        if (pattern == rest && (path.empty() || path.starts_with('/'))) {
            capture = path;
            return true;
        }
        if (!path.starts_with('/')) return false;
        capture = path.substr(1, path.find('/', 1) - 1);
        if (capture.empty()) return false;
        path.remove_prefix(1 + capture.size());
        pattern.remove_prefix(pattern.find('}') + 1);
    }
    return pattern == path;
}

}  // namespace sbx::http

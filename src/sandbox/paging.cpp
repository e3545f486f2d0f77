// A page's cursor is its last name, unless JSON or a request's head could not carry that. No name starts with
// a slash, so a slash marks the other forms.
#include "sbx/sandbox/paging.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"
#include "sbx/text/utf8.hpp"

namespace sbx::sandbox {
namespace {

// Percent-encoded, this still fits the 8 KiB that proxies allow a request line. Beyond it, the cursor holds
// the name's beginning, its length and its hash.
constexpr std::size_t max_spelled_name_bytes = 2048;

std::string name_hash(std::string_view name) {
    return fmt::format("{:x}", std::hash<std::string_view>{}(name));
}

}  // namespace

std::string cursor_after(std::string_view name) {
    if (name.size() > max_spelled_name_bytes)
        return fmt::format("/{}-{}-{}", text::to_hex(name.substr(0, max_spelled_name_bytes)), name.size(),
                           name_hash(name));
    return text::is_utf8(name) ? std::string{name} : "/" + text::to_hex(name);
}

std::string name_in_cursor(std::string_view cursor, const name_walk& walk) {
    if (!cursor.starts_with('/')) return std::string{cursor};
    std::string_view rest = cursor.substr(1);
    const auto beginning = text::from_hex(text::take_until(rest, '-'));
    const auto length = rest.empty() ? 0 : text::parse_integer<std::size_t>(text::take_until(rest, '-'));
    if (!beginning || !length)
        sys::fail_invalid("parameter 'after' must be a name, or the 'next' of the last page, not " +
                          text::quoted(cursor));
    // If the entry has gone, its neighbours are given again rather than left out.
    std::string found = *beginning;
    if (*length == 0) return found;
    walk(*beginning, [&](std::string_view name) {
        if (name.size() != *length || name_hash(name) != rest) return name.starts_with(*beginning);
        found = name;
        return false;
    });
    return found;
}

}  // namespace sbx::sandbox

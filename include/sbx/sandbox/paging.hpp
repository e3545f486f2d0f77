#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

// Pages of names that come in bytewise order.
namespace sbx::sandbox {

inline constexpr std::size_t max_page_entries = 50'000;

struct page_request {
    std::string cursor;
    std::size_t limit = max_page_entries;
};

std::string cursor_after(std::string_view name);

// Offers the names after a given one, until one is refused.
using name_visitor = std::function<bool(std::string_view name)>;
using name_walk = std::function<void(std::string_view after, const name_visitor& visit)>;
std::string name_in_cursor(std::string_view cursor, const name_walk& walk);

// `walk(after, visit)` calls `visit(name, detail)` in that way, and returns whether one was refused. Returns
// the next page's cursor, if there is more.
std::optional<std::string> read_page(const page_request& page, const auto& walk, const auto& visit) {
    const std::string start =
        name_in_cursor(page.cursor, [&](std::string_view after, const name_visitor& look) {
            walk(after, [&](std::string_view name, const auto& /*detail*/) { return look(name); });
        });
    std::string last;
    std::size_t count = 0;
    const bool has_more = walk(start, [&](std::string_view name, const auto& detail) {
        if (count++ == page.limit || !visit(name, detail)) return false;
        last = name;
        return true;
    });
    return has_more ? std::optional{cursor_after(last)} : std::nullopt;
}

}  // namespace sbx::sandbox

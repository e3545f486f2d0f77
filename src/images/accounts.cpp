#include "sbx/images/accounts.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>
#include <array>

namespace sbx::images {
namespace {

constexpr std::size_t max_groups = 4096;

// Both files have the name first and the id third.
struct row {
    std::array<std::string_view, 6> fields;

    std::string_view name() const noexcept { return fields[0]; }
    std::optional<uid_t> id() const noexcept { return text::parse_integer<uid_t>(fields[2]); }
};

// Stops at the first row that `visit` accepts.
std::optional<row> find_row(std::string_view lines, const auto& visit) {
    while (!lines.empty()) {
        std::string_view line = text::trim(text::take_until(lines, '\n'));
        row next;
        for (std::string_view& field : next.fields) field = text::take_until(line, ':');
        if (next.id() && !next.name().starts_with('#') && visit(next)) return next;
    }
    return std::nullopt;
}

struct resolved {
    uid_t id;
    std::optional<row> entry;
};

resolved resolve(std::string_view lines, std::string_view kind, std::string_view wanted) {
    const auto number = text::parse_integer<uid_t>(wanted);
    const auto entry =
        find_row(lines, [&](const row& one) { return number ? one.id() == number : one.name() == wanted; });
    const auto id = entry ? entry->id() : number;
    if (!id)
        sys::fail_invalid(fmt::format("{} {} does not exist in the sandbox", kind, text::quoted(wanted)));
    return {*id, entry};
}

}  // namespace

sys::account find_account(const account_files& known, std::string_view wanted, uid_t id_count) {
    std::string_view group = wanted;
    const std::string_view user = text::take_until(group, ':');
    const bool is_root = user.empty() || user == "root";
    const auto [uid, entry] = resolve(known.passwd, "user", is_root ? "0" : user);  // Even with no entry.
    sys::account found{.name = uid == 0 ? "root" : std::string{user}, .home = "/", .ids = {.uid = uid}};
    if (entry) {
        found.name = entry->name();
        found.ids.gid = text::parse_integer<gid_t>(entry->fields[3]).value_or(0);
        if (entry->fields[5].starts_with('/'))
            found.home = entry->fields[5].substr(0, entry->fields[5].find('\0'));
    }
    if (!group.empty()) found.ids.gid = resolve(known.group, "group", group == "root" ? "0" : group).id;
    if (std::max(uid, found.ids.gid) >= id_count)
        sys::fail_invalid(fmt::format("user {} has an id above {}, which no sandbox has",
                                      text::quoted(wanted), id_count - 1));
    found.ids.is_root = uid == 0;
    found.ids.groups = {found.ids.gid};
    if (!entry || !group.empty()) return found;
    find_row(known.group, [&](const row& one) {
        const gid_t gid = one.id().value_or(id_count);
        if (gid < id_count && !std::ranges::contains(found.ids.groups, gid) &&
            std::ranges::contains(text::split_list(one.fields[3], ','), found.name))
            found.ids.groups.push_back(gid);
        return found.ids.groups.size() == max_groups;
    });
    return found;
}

}  // namespace sbx::images

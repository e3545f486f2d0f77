#include "sbx/sys/identity.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/resource.h>

namespace sbx::sys {
namespace {

constexpr std::size_t entry_bytes = 16 << 10;

}  // namespace

std::optional<account> find_account(const std::string& name) {
    char buffer[entry_bytes];
    passwd entry{};
    passwd* found = nullptr;
    ::getpwnam_r(name.c_str(), &entry, buffer, sizeof buffer, &found);
    if (const auto uid = text::parse_integer<uid_t>(name); found == nullptr && uid) {
        ::getpwuid_r(*uid, &entry, buffer, sizeof buffer, &found);
    }
    if (found == nullptr) return std::nullopt;

    int count = 4096;
    std::vector<gid_t> groups(count);
    check(::getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count), "list the groups of", name);
    groups.resize(count);
    return account{entry.pw_name, entry.pw_dir, {entry.pw_uid, entry.pw_gid, std::move(groups)}};
}

bool has_account(uid_t id) {
    char buffer[entry_bytes];
    passwd user{};
    passwd* found_user = nullptr;
    group team{};
    group* found_team = nullptr;
    for (const int code : {::getpwuid_r(id, &user, buffer, sizeof buffer, &found_user),
                           ::getgrgid_r(id, &team, buffer, sizeof buffer, &found_team)}) {
        if (code == ERANGE) return true;
        if (code != 0 && code != ENOENT) fail_with(code, "read the list of accounts");
    }
    return found_user != nullptr || found_team != nullptr;
}

bool has_processes(uid_t uid) noexcept {
    errno = 0;
    ::getpriority(PRIO_USER, uid);
    return errno != ESRCH;
}

acting_as::acting_as(std::optional<uid_t> owner) {
    if (!owner) return;
    const auto gid = static_cast<gid_t>(::setfsgid(*owner));
    const auto uid = static_cast<uid_t>(::setfsuid(*owner));
    // These calls report no errors: only asking again shows that the change took.
    if (static_cast<uid_t>(::setfsuid(*owner)) != *owner) {
        ::setfsgid(gid);
        fail_with(EPERM, "act as uid", text::cat(*owner));
    }
    previous_ = {uid, gid};
}

acting_as::~acting_as() {
    if (!previous_) return;
    ::setfsuid(previous_->first);
    ::setfsgid(previous_->second);
}

}  // namespace sbx::sys

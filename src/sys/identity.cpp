#include "sbx/sys/identity.hpp"

#include "sbx/sys/capabilities.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/fd.hpp"
#include "sbx/text/strings.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

namespace sbx::sys {
namespace {

constexpr std::size_t entry_bytes = 16 << 10;
constexpr auto no_uid = static_cast<uid_t>(-1);

thread_local std::optional<uid_t> acting_for;  // So that an inner `acting_as` costs nothing.

// The ids that a file of accounts names, read again whenever the file changes.
class id_table {
public:
    enum class lines : std::uint8_t { name_password_id, name_first_count };

    id_table(std::string path, lines layout) : path_{std::move(path)}, layout_{layout} {}

    bool overlaps(std::uint64_t first, std::uint64_t count) {
        const std::scoped_lock lock{mutex_};
        file_status status{};
        if (::stat(path_.c_str(), &status) < 0) return false;
        const std::tuple version{status.st_ino, status.st_size, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec};
        if (version != version_) read();
        version_ = version;
        const auto beyond = ends_.lower_bound(first + count);
        return beyond != ends_.begin() && std::prev(beyond)->second > first;
    }

private:
    void read() {
        const std::string content = read_file(path_, 64 << 20);
        ends_.clear();
        for (std::string_view rest = content; !rest.empty();) {
            std::string_view line = text::take_until(rest, '\n');
            const auto take_number = [&line] {
                return text::parse_integer<std::uint64_t>(text::trim(text::take_until(line, ':')));
            };
            text::take_until(line, ':');
            if (layout_ == lines::name_password_id) text::take_until(line, ':');
            const auto first = take_number();
            const auto count = layout_ == lines::name_password_id ? 1 : take_number();
            if (first && count) ends_[*first] = std::max(ends_[*first], *first + *count);
        }
        std::uint64_t furthest = 0;
        for (auto& [first, end] : ends_) end = furthest = std::max(furthest, end);
    }

    std::string path_;
    lines layout_;
    std::mutex mutex_;
    std::tuple<ino_t, off_t, time_t, long> version_;
    std::map<std::uint64_t, std::uint64_t> ends_;  // By first id: the end of all that start there or below.
};

bool overlaps_accounts(uid_t first, uid_t count) {
    static id_table users{"/etc/passwd", id_table::lines::name_password_id};
    static id_table groups{"/etc/group", id_table::lines::name_password_id};
    return users.overlaps(first, count) || groups.overlaps(first, count);
}

// libc's wrapper would change every thread.
long set_groups(const std::vector<gid_t>& groups) noexcept {
    return ::syscall(SYS_setgroups, groups.size(), groups.data());
}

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
    return overlaps_accounts(id, 1);
}

bool is_claimed(uid_t first, uid_t count) {
    static id_table users{"/etc/subuid", id_table::lines::name_first_count};
    static id_table groups{"/etc/subgid", id_table::lines::name_first_count};
    return overlaps_accounts(first, count) || users.overlaps(first, count) || groups.overlaps(first, count);
}

bool has_processes(uid_t uid) noexcept {
    errno = 0;
    ::getpriority(PRIO_USER, uid);
    return errno != ESRCH;
}

acting_as::acting_as(const std::optional<identity>& who) {
    if (!who || who->uid == acting_for) return;
    if (!who->groups.empty() && !who->is_root) {
        std::vector<gid_t> own(::getgroups(0, nullptr));
        ::getgroups(static_cast<int>(own.size()), own.data());
        check(set_groups(who->groups), "take the groups of uid", fmt::to_string(who->uid));
        previous_groups_ = std::move(own);
    }
    const auto gid = static_cast<gid_t>(::setfsgid(who->gid));
    previous_ = {::setfsuid(who->uid), gid};
    acting_for = who->uid;
    // These calls report no errors: only asking again shows that the change took.
    if (static_cast<uid_t>(::setfsuid(no_uid)) == who->uid && (!who->is_root || raise_capabilities() == 0))
        return;
    restore();
    fail_with(EPERM, "act as uid", fmt::to_string(who->uid));
}

void acting_as::restore() noexcept {
    if (!previous_) return;
    acting_for.reset();
    ::setfsuid(previous_->first);
    ::setfsgid(previous_->second);
    if (previous_groups_) set_groups(*previous_groups_);
}

}  // namespace sbx::sys

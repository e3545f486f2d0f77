#include "sbx/sys/identity.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/sys/fd.hpp"
#include "sbx/text/strings.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/resource.h>

#include <mutex>
#include <set>
#include <tuple>

namespace sbx::sys {
namespace {

constexpr std::size_t entry_bytes = 16 << 10;
constexpr auto no_uid = static_cast<uid_t>(-1);

thread_local std::optional<uid_t> acting_for;  // So that an inner `acting_as` costs nothing.

// The numbers in the third column of a file of accounts, read again whenever the file changes.
class id_table {
public:
    explicit id_table(std::string path) : path_{std::move(path)} {}

    bool contains(uid_t id) {
        file_status status{};
        if (::stat(path_.c_str(), &status) < 0) return false;
        const std::tuple version{status.st_ino, status.st_size, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec};
        if (version != version_) read();
        version_ = version;
        return ids_.contains(id);
    }

private:
    void read() {
        const std::string content = read_file(path_, 64 << 20);
        ids_.clear();
        for (std::string_view rest = content; !rest.empty();) {
            std::string_view line = text::take_until(rest, '\n');
            text::take_until(line, ':');
            text::take_until(line, ':');
            if (const auto id = text::parse_integer<uid_t>(text::take_until(line, ':'))) ids_.insert(*id);
        }
    }

    std::string path_;
    std::tuple<ino_t, off_t, time_t, long> version_;
    std::set<uid_t> ids_;
};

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
    static std::mutex mutex;
    static id_table users{"/etc/passwd"};
    static id_table groups{"/etc/group"};
    const std::scoped_lock lock{mutex};
    return users.contains(id) || groups.contains(id);
}

bool has_processes(uid_t uid) noexcept {
    errno = 0;
    ::getpriority(PRIO_USER, uid);
    return errno != ESRCH;
}

acting_as::acting_as(std::optional<uid_t> owner) {
    if (!owner || owner == acting_for) return;
    const auto gid = static_cast<gid_t>(::setfsgid(*owner));
    const auto uid = static_cast<uid_t>(::setfsuid(*owner));
    // These calls report no errors: only asking again shows that the change took.
    if (static_cast<uid_t>(::setfsuid(no_uid)) != *owner) {
        ::setfsgid(gid);
        fail_with(EPERM, "act as uid", fmt::to_string(*owner));
    }
    previous_ = {uid, gid};
    acting_for = owner;
}

acting_as::~acting_as() {
    if (!previous_) return;
    acting_for.reset();
    ::setfsuid(previous_->first);
    ::setfsgid(previous_->second);
}

}  // namespace sbx::sys

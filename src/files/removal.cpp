#include "sbx/files/removal.hpp"

#include "sbx/files/location.hpp"
#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::files {
namespace {

constexpr std::size_t entries_per_step = 256;

}  // namespace

removal::removal(sys::unique_fd directory, std::string shown)
    : cursor_{std::move(directory)}, shown_{std::move(shown)} {
    levels_.push_back({.all_read = true});
}

removal removal::of(const path& where, depth how_far) {
    const sys::acting_as user{where.under().user};
    location found = locate(where, last_link::keep);
    if (found.name == "." || found.name == "..") {
        sys::fail_invalid(fmt::format("cannot delete {}: it is the home, or the top of its tree",
                                      text::quoted(where.shown())));
    }
    require_writable(where, sys::parent_of(found.real_path));
    removal started{std::move(found.directory), where.shown()};
    started.user_ = where.under().user;
    started.is_in_image_ = where.under().is_image;
    const int error = started.remove_entry(found.name);
    if (error == ENOTEMPTY && how_far == depth::one_entry) {
        sys::fail_invalid(fmt::format("cannot delete {}: the directory is not empty; set recursive=1",
                                      text::quoted(where.shown())));
    }
    if (error != 0 && error != ENOTEMPTY) sys::fail_with(error, "delete", where.shown());

    if (error != 0) started.levels_.back().waiting.push_back({.name = found.name});
    return started;
}

removal removal::of_scratch(const std::string& real_path) {
    removal started{sys::open(sys::working_directory, sys::parent_of(real_path), O_PATH | O_DIRECTORY),
                    real_path};
    started.remove_or_queue(real_path.substr(real_path.rfind('/') + 1));
    return started;
}

removal removal::of_belongings(const std::string& real_path, std::set<uid_t> owners, sys::file_time since) {
    removal started{sys::open(sys::working_directory, real_path, O_RDONLY | O_DIRECTORY), real_path};
    started.sought_ = std::move(owners);
    started.since_ = since;
    started.is_search_ = true;
    started.levels_.back().all_read = false;
    return started;
}

bool removal::remove_directory(const std::string& name) {
    return ::unlinkat(cursor_.here().raw, name.c_str(), AT_REMOVEDIR) == 0;
}

// Gives errno. A mount point gives EBUSY, never ENOTEMPTY, which is what keeps a walk from crossing it.
int removal::remove_entry(const std::string& name) {
    if (is_in_image_ && is_mount_point(cursor_.here(), name)) return EBUSY;
    if (::unlinkat(cursor_.here().raw, name.c_str(), 0) == 0) return 0;
    if (errno == EISDIR && remove_directory(name)) return 0;
    return errno == EEXIST ? ENOTEMPTY : errno;
}

void removal::remove_or_queue(const std::string& name) {
    int error = remove_entry(name);
    // Read-only directories, such as Go's module cache, go too.
    if (error == EACCES && levels_.size() > 1 && ::fchmod(cursor_.here().raw, S_IRWXU) == 0)
        error = remove_entry(name);
    if (error == ENOTEMPTY) return levels_.back().waiting.push_back({.name = name});
    if (error != 0 && error != ENOENT)
        sys::fail_with(error, fmt::format("delete {} in", text::quoted(name)), shown_);
}

void removal::remove_belonging(const std::string& name, uid_t owner) {
    const int error = remove_entry(name);
    if (error == ENOTEMPTY || error == EBUSY) {
        owners_left_.insert(owner);
    } else if (error != 0 && error != ENOENT) {
        sys::fail_with(error, fmt::format("delete {} in", text::quoted(name)), shown_);
    }
}

void removal::search(const std::string& name) {
    const auto status = sys::status_at(cursor_.here(), name);
    if (!status) return;
    const bool has_uid = sought_.contains(status->st_uid);
    const bool belongs = has_uid && sys::change_time_of(*status) >= since_;
    if (has_uid && !belongs) owners_left_.insert(status->st_uid);
    const bool was_reachable = S_ISDIR(status->st_mode) && (has_uid || (status->st_mode & S_IXOTH) != 0);
    if (was_reachable && status->st_dev == sys::status_of(cursor_.here()).st_dev) {
        levels_.back().waiting.push_back({name, belongs ? std::optional{status->st_uid} : std::nullopt});
    } else if (belongs) {
        remove_belonging(name, status->st_uid);
    }
}

std::size_t removal::read_more() {
    const auto entries = sys::read_entries(cursor_.here());
    levels_.back().all_read = entries.empty();
    for (const sys::directory_entry& entry : entries) {
        is_search_ ? search(entry.name) : remove_or_queue(entry.name);
    }
    return entries.size();
}

void removal::enter(subdirectory next) {
    bool entered = cursor_.descend(next.name);
    if (!entered && errno == EACCES && !is_search_) {
        ::fchmodat(cursor_.here().raw, next.name.c_str(), S_IRWXU, AT_SYMLINK_NOFOLLOW);
        entered = cursor_.descend(next.name);
    }
    if (entered) return levels_.push_back({.self = std::move(next)});
    const int error = errno;
    if (error == ENOENT || (is_search_ && error == ENOTDIR)) return;
    sys::fail_with(error, fmt::format("open {} in", text::quoted(next.name)), shown_);
}

void removal::leave() {
    const subdirectory done = std::move(levels_.back().self);
    levels_.pop_back();
    if (levels_.empty()) return;
    cursor_.ascend();
    if (done.belongs_to) remove_belonging(done.name, *done.belongs_to);
    if (!is_search_ && !remove_directory(done.name) && errno != ENOENT) {
        const int error = errno;
        sys::fail_with(error, fmt::format("delete {} in", text::quoted(done.name)), shown_);
    }
}

bool removal::step() {
    const sys::acting_as user{user_};
    for (std::size_t work = 0; work < entries_per_step && !levels_.empty(); ++work) {
        level& current = levels_.back();
        if (!current.all_read) {
            work += read_more();
        } else if (current.waiting.empty()) {
            leave();
        } else {
            subdirectory next = std::move(current.waiting.back());
            current.waiting.pop_back();
            enter(std::move(next));
        }
    }
    return !levels_.empty();
}

}  // namespace sbx::files

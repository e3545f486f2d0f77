#include "sbx/files/listing.hpp"

#include "sbx/files/operations.hpp"
#include "sbx/files/tree_cursor.hpp"
#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>

namespace sbx::files {
namespace {

// A directory's names in order. For a whole tree each subdirectory has a second key, its name and a
// slash, which stands for its contents and sorts exactly where they do.
struct sorted_directory {
    sys::file_id id;
    sys::file_time changed;
    reach how_far;
    bool settled;  // Its change time was old enough that any later change gives another.
    std::vector<std::string> keys;
};
using snapshot = std::shared_ptr<const sorted_directory>;

// Large directories in which a page ended, so that the next page need not read and sort them again.
class unfinished_directories {
public:
    snapshot take(const sys::file_status& status, reach how_far) {
        const std::scoped_lock lock{mutex_};
        const auto found = std::ranges::find_if(kept_, [&](const snapshot& one) {
            return one->id == sys::file_id::of(status) && one->how_far == how_far;
        });
        if (found == kept_.end()) return nullptr;
        snapshot taken = std::move(*found);
        kept_.erase(found);
        return taken->changed == sys::change_time_of(status) ? taken : nullptr;
    }

    void keep(snapshot directory) {
        constexpr std::size_t fewest_names = 1000;
        constexpr std::size_t most_names = 2'000'000;  // In all. Past it, the oldest directories go.
        if (!directory->settled || directory->keys.size() < fewest_names) return;
        const std::scoped_lock lock{mutex_};
        kept_.insert(kept_.begin(), std::move(directory));
        std::size_t names = 0;
        std::erase_if(kept_, [&](const snapshot& one) {
            return std::exchange(names, names + one->keys.size()) > most_names;
        });
    }

private:
    std::mutex mutex_;
    std::vector<snapshot> kept_;
};

unfinished_directories& unfinished() {
    static unfinished_directories instance;
    return instance;
}

snapshot read_sorted(sys::fd_view directory, reach how_far, std::string_view after) {
    const sys::file_status status = sys::status_of(directory);
    // A first page is always read afresh: on some file systems a change time does not follow the entries.
    if (snapshot kept = unfinished().take(status, how_far); kept && !after.empty()) return kept;
    const bool settled = std::chrono::system_clock::now().time_since_epoch() - sys::change_time_of(status) >
                         std::chrono::milliseconds{20};
    sorted_directory made{sys::file_id::of(status), sys::change_time_of(status), how_far, settled, {}};
    for (sys::directory_entry& entry : sys::read_all_entries(directory)) {
        if (how_far == reach::whole_tree && entry.may_be_directory) made.keys.push_back(entry.name + '/');
        made.keys.push_back(std::move(entry.name));
    }
    std::ranges::sort(made.keys);
    return std::make_shared<const sorted_directory>(std::move(made));
}

class lister {
public:
    lister(const path& where, opened top, reach how_far, std::string_view after)
        : where_{where}, how_far_{how_far}, after_{after}, cursor_{std::move(top.file)},
          real_path_{std::move(top.real_path)} {
        begin_level();
    }

    bool run(const entry_visitor& visit) {
        while (!levels_.empty()) {
            level& current = levels_.back();
            if (current.next == current.directory->keys.size()) {
                levels_.pop_back();
                if (!levels_.empty()) cursor_.ascend();
                continue;
            }
            const std::string& key = current.directory->keys[current.next++];
            name_.resize(current.prefix_size);
            name_ += key;
            if (key.ends_with('/')) {
                enter(key.substr(0, key.size() - 1));
            } else if (!offer(key, visit)) {
                for (level& open : levels_) unfinished().keep(std::move(open.directory));
                return true;
            }
        }
        return false;
    }

private:
    struct level {
        snapshot directory;
        std::size_t next;
        std::size_t prefix_size;
    };

    void begin_level() {
        const std::string_view rest = after_.starts_with(name_) ? after_.substr(name_.size()) : "";
        snapshot directory = read_sorted(cursor_.here(), how_far_, rest);
        const std::vector<std::string>& keys = directory->keys;
        std::size_t next = std::ranges::upper_bound(keys, rest, std::less<std::string_view>{}) - keys.begin();
        if (next > 0 && keys[next - 1].ends_with('/') && rest.starts_with(keys[next - 1]))
            --next;  // The last page ended in there.
        levels_.push_back({std::move(directory), next, name_.size()});
    }

    bool may_list_here() const {
        if (where_.under().kind != boundary::view) return true;
        const std::string here =
            sys::join_path(real_path_, std::string_view{name_}.substr(0, name_.size() - 1));
        return !is_hidden(where_.under(), here) && is_on_usable_mount(where_.under(), here, cursor_.here());
    }

    void enter(const std::string& name) {
        // There would be no way back out of one that may be read but not searched.
        if (sys::status_at(cursor_.here(), name + "/.") && cursor_.descend(name))
            return may_list_here() ? begin_level() : cursor_.ascend();
        // One that is closed to us is listed without its contents, and so is a dead mount.
        constexpr int nothing_to_see[] = {ENOENT, ENOTDIR, ELOOP, EACCES, ENOTCONN, ECONNABORTED};
        if (!std::ranges::contains(nothing_to_see, errno)) sys::fail_with(errno, "list", name_);
    }

    bool offer(const std::string& name, const entry_visitor& visit) {
        if (const auto status = sys::status_at(cursor_.here(), name))
            return visit(name_, with_readable_size(where_, name_, *status));
        const int error = errno;
        if (error == ENOENT) return true;
        // A mount that has died, or is another user's, gives no status, and must not hide its neighbours.
        if (sys::try_open(cursor_.here(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW)) {
            sys::file_status unknown{};
            unknown.st_mode = S_IFDIR;
            return visit(name_, unknown);
        }
        sys::fail_with(error, "stat", name_);
    }

    const path& where_;
    reach how_far_;
    std::string_view after_;
    tree_cursor cursor_;
    std::string real_path_;
    std::vector<level> levels_;
    std::string name_;
};

}  // namespace

bool list(const path& where, reach how_far, std::string_view after, const entry_visitor& visit) {
    const sys::acting_as owner{where.under().owner};
    return lister{where, open(where, O_RDONLY | O_DIRECTORY), how_far, after}.run(visit);
}

}  // namespace sbx::files

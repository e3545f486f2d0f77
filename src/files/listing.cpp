#include "sbx/files/listing.hpp"

#include "sbx/files/operations.hpp"
#include "sbx/files/tree_cursor.hpp"
#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>

namespace sbx::files {
namespace {

// A stretch of a directory's names, in order. For a whole tree each subdirectory has a second key, its name
// and a slash, which stands for its contents and sorts exactly where they do.
struct batch {
    std::vector<std::string> keys;
    std::optional<std::string> first_left_out;
    std::optional<std::tuple<sys::file_id, sys::file_time, reach>> version;  // Set if it may be kept.

    void keep_smallest(std::size_t count) {
        if (keys.size() <= count) return;
        std::ranges::nth_element(keys, keys.begin() + static_cast<std::ptrdiff_t>(count));
        first_left_out = std::move(keys[count]);
        keys.resize(count);
    }
};

// Reads the whole directory, but never holds more than twice `max_keys`.
batch read_batch(sys::fd_view directory, reach how_far, std::string_view from, std::size_t max_keys) {
    batch found;
    const auto consider = [&](std::string&& key) {
        if (key < from || (found.first_left_out && key >= *found.first_left_out)) return;
        found.keys.push_back(std::move(key));
        if (found.keys.size() == 2 * max_keys) found.keep_smallest(max_keys);
    };
    for (auto entries = sys::read_entries(directory); !entries.empty();
         entries = sys::read_entries(directory)) {
        for (sys::directory_entry& entry : entries) {
            if (how_far == reach::whole_tree && entry.may_be_directory) consider(entry.name + '/');
            consider(std::move(entry.name));
        }
    }
    found.keep_smallest(max_keys);
    std::ranges::sort(found.keys);
    return found;
}

std::mutex read_ahead_mutex;
std::list<batch> read_ahead;

// Whoever asks for a later page is likely to want them all, so the rest is read once and kept.
batch read_later_page(sys::fd_view directory, reach how_far, std::string_view from) {
    const sys::file_status status = sys::status_of(directory);
    const std::tuple version{sys::file_id::of(status), sys::change_time_of(status), how_far};
    std::unique_lock lock{read_ahead_mutex};
    for (batch& kept : read_ahead) {
        if (kept.version == version && kept.keys.front() <= from) return std::exchange(kept, {});
    }
    lock.unlock();
    // Otherwise a change in the same tick of the clock would leave the same time.
    const bool is_settled = sys::file_clock_now() > sys::change_time_of(status);
    batch rest = read_batch(directory, how_far, from, 1'000'000);
    if (is_settled && !rest.first_left_out) rest.version = version;
    return rest;
}

void keep_for_next_page(batch rest) {
    const std::scoped_lock lock{read_ahead_mutex};
    read_ahead.remove_if([](const batch& kept) { return !kept.version; });
    read_ahead.push_front(std::move(rest));
    if (read_ahead.size() > 4) read_ahead.pop_back();
}

class lister {
public:
    lister(const path& where, opened top, reach how_far, std::string_view after, std::size_t max_keys)
        : where_{where}, how_far_{how_far}, after_{after}, max_keys_{max_keys}, cursor_{std::move(top.file)},
          real_path_{std::move(top.real_path)} {
        begin_level();
    }

    bool run(const entry_visitor& visit) {
        while (!levels_.empty()) {
            level& current = levels_.back();
            if (current.next < current.names.keys.size()) {
                const std::string& key = current.names.keys[current.next++];
                name_.resize(current.prefix_size);
                name_ += key;
                if (key.ends_with('/')) {
                    enter(key.substr(0, key.size() - 1));
                } else if (!offer(key, visit)) {
                    for (level& open : levels_) {
                        if (open.names.version && open.names.keys.size() > max_keys_)
                            keep_for_next_page(std::move(open.names));
                    }
                    return true;
                }
            } else if (current.names.first_left_out) {
                sys::check(::lseek(cursor_.here().raw, 0, SEEK_SET), "list", where_.shown());
                max_keys_ *= 2;  // So that a visitor who takes all causes few readings.
                current.names =
                    read_batch(cursor_.here(), how_far_, *current.names.first_left_out, max_keys_);
                current.next = 0;
            } else {
                levels_.pop_back();
                if (!levels_.empty()) cursor_.ascend();
            }
        }
        return false;
    }

private:
    struct level {
        batch names;
        std::size_t next;
        std::size_t prefix_size;
    };

    void begin_level() {
        const std::string_view rest = after_.starts_with(name_) ? after_.substr(name_.size()) : "";
        // The subdirectory in which the last page ended, or else the least string after its last name.
        const std::string from =
            rest.contains('/') ? std::string{rest.substr(0, rest.find('/') + 1)} : std::string{rest} + '\0';
        batch names = !rest.empty() && max_keys_ >= 1000
                          ? read_later_page(cursor_.here(), how_far_, from)
                          : read_batch(cursor_.here(), how_far_, from, max_keys_);
        const std::size_t next = std::ranges::lower_bound(names.keys, from) - names.keys.begin();
        levels_.push_back({std::move(names), next, name_.size()});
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
    std::size_t max_keys_;
    tree_cursor cursor_;
    std::string real_path_;
    std::vector<level> levels_;
    std::string name_;
};

}  // namespace

bool list(const path& where, reach how_far, std::string_view after, const entry_visitor& visit,
          std::size_t expected_entries) {
    const sys::acting_as user{where.under().user};
    // One more entry shows that the page is not the last.
    const std::size_t max_keys = (expected_entries + 1) * (how_far == reach::whole_tree ? 2 : 1);
    return lister{where, open(where, O_RDONLY | O_DIRECTORY), how_far, after, max_keys}.run(visit);
}

void forget_read_ahead() {
    const std::scoped_lock lock{read_ahead_mutex};
    read_ahead.clear();
}

}  // namespace sbx::files

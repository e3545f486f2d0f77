#include "sbx/images/changes.hpp"

#include "sbx/files/tree_cursor.hpp"
#include "sbx/images/overlay.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace sbx::images {
namespace {

// The layers whose directories overlayfs merges at one path, topmost first.
using stack = std::vector<std::size_t>;

class comparison {
public:
    comparison(std::span<const std::string> layers, std::size_t own_count, std::string_view after)
        : own_count_{own_count}, after_{after} {
        for (const std::string& path : layers)
            cursors_.emplace_back(sys::open(sys::working_directory, path, O_RDONLY | O_DIRECTORY));
        stack all(layers.size());
        std::iota(all.begin(), all.end(), 0);
        begin_level({.now = all, .then = {all.begin() + static_cast<std::ptrdiff_t>(own_count), all.end()}});
    }

    bool run(const change_visitor& visit) {
        while (!levels_.empty()) {
            level& current = levels_.back();
            if (current.keys.empty()) {
                for (const std::size_t index : current.entered) cursors_[index].ascend();
                levels_.pop_back();
                continue;
            }
            const std::string key = std::move(current.keys.back());
            current.keys.pop_back();
            path_.resize(current.prefix_size);
            path_ += key;
            if (key.ends_with('/')) {
                enter(key.substr(0, key.size() - 1));
            } else if (const auto kind = judge(key); kind && !visit(path_, *kind)) {
                return true;
            }
        }
        return false;
    }

private:
    struct level {
        stack now;
        stack then;
        stack entered;
        // The next is the last. A name and a slash stands for a directory's contents, and sorts where they
        // do.
        std::vector<std::string> keys;
        std::size_t prefix_size = 0;
    };
    struct entry {
        sys::file_status status;
        std::size_t layer;
    };

    std::optional<sys::file_status> status_in(std::size_t index, const std::string& name) const {
        auto status = sys::status_at(cursors_[index].here(), name);
        if (!status && errno != ENOENT) sys::fail_with(errno, "stat", path_);
        return status;
    }

    std::optional<entry> look_up(const stack& layers, const std::string& name) const {
        for (const std::size_t index : layers) {
            if (const auto status = status_in(index, name))
                return overlay::is_whiteout(*status) ? std::nullopt : std::optional{entry{*status, index}};
        }
        return std::nullopt;
    }

    std::optional<change> judge(const std::string& name) const {
        const auto now = look_up(levels_.back().now, name);
        if (now && now->layer >= own_count_) return std::nullopt;
        const auto then = look_up(levels_.back().then, name);
        if (!now) return then ? std::optional{change::deleted} : std::nullopt;
        if (!then) return change::added;
        if (S_ISDIR(now->status.st_mode) && sys::have_same_rights(now->status, then->status))
            return std::nullopt;
        return change::modified;
    }

    // Moves the cursors of the layers that show through at this name. `tried` says which have moved.
    stack descend(const stack& layers, const std::string& name, std::map<std::size_t, int>& tried) {
        stack inside;
        for (const std::size_t index : layers) {
            if (!tried.contains(index)) tried[index] = cursors_[index].descend(name) ? 0 : errno;
            const int error = tried[index];
            if (error == ENOENT) continue;
            if (error == ENOTDIR || error == ELOOP) break;
            if (error != 0) sys::fail_with(error, "open", path_);
            inside.push_back(index);
            if (overlay::is_opaque(cursors_[index].here())) break;
        }
        return inside;
    }

    void enter(const std::string& name) {
        std::map<std::size_t, int> tried;
        level inside{.now = descend(levels_.back().now, name, tried)};
        // A directory that has gone stands for its contents.
        if (!inside.now.empty()) inside.then = descend(levels_.back().then, name, tried);
        for (const auto& [index, error] : tried) {
            if (error == 0) inside.entered.push_back(index);
        }
        begin_level(std::move(inside));
    }

    void begin_level(level next) {
        next.prefix_size = path_.size();
        const std::string_view rest = after_.starts_with(path_) ? after_.substr(path_.size()) : "";
        const auto add_names_of = [&](std::size_t index) {
            for (sys::directory_entry& found : sys::read_all_entries(cursors_[index].here())) {
                const std::string contents = found.name + '/';
                if (found.may_be_directory && index < own_count_ &&
                    (contents > rest || rest.starts_with(contents)))
                    next.keys.push_back(contents);
                if (found.name > rest) next.keys.push_back(std::move(found.name));
            }
        };
        for (const std::size_t index : next.now) {
            if (index < own_count_) add_names_of(index);
        }
        // What an opaque directory hides has no whiteouts.
        for (const std::size_t index : next.then) {
            if (!std::ranges::contains(next.now, index)) add_names_of(index);
        }
        std::ranges::sort(next.keys, std::greater{});
        next.keys.erase(std::ranges::unique(next.keys).begin(), next.keys.end());
        levels_.push_back(std::move(next));
    }

    std::size_t own_count_;
    std::string_view after_;
    std::vector<files::tree_cursor> cursors_;
    std::vector<level> levels_;
    std::string path_;
};

}  // namespace

bool list_changes(std::span<const std::string> layers, std::size_t own_count, std::string_view after,
                  const change_visitor& visit) {
    return comparison{layers, own_count, after}.run(visit);
}

}  // namespace sbx::images

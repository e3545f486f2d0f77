#include "sbx/files/location.hpp"

#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>
#include <ranges>

namespace sbx::files {
namespace {

constexpr int max_links = 40;
constexpr std::size_t max_retraced_names = 20'000;  // Each `..` is walked from the top. Beyond this: ELOOP.

[[noreturn]] void refuse(const path& where, std::string_view why) {
    sys::fail_invalid(fmt::format("path {} {}", text::quoted(where.shown()), why));
}

// Goes one name at a time, so the kernel never follows a link or `..` on our behalf under a boundary.
class walker {
public:
    walker(const path& where, parents missing)
        : where_{where}, root_{where.under()}, missing_{missing}, position_{where.start()} {
        if (is_bounded()) {
            push(where.names());
            retrace();
        } else if (where.names().empty()) {
            here_ = open_or_fail(sys::working_directory, where.whole());
        } else {
            const std::string top = position_.starts_with('/') ? "/" : "./";
            push(split_path(where.whole()));
            if (!try_whole_parent(top)) here_ = open_or_fail(sys::working_directory, top);
        }
    }

    location walk(last_link last) && {
        while (!pending_.empty()) {
            step next = std::move(pending_.back());
            pending_.pop_back();
            if (next.name == ".." && is_bounded()) {
                climb(next.floor);
                continue;
            }
            check_name(next.name);
            if (!pending_.empty()) {
                enter(next.name);
            } else if (last == last_link::keep || !follow(next.name)) {
                return arrive(std::move(next.name));
            }
        }
        return arrive(".");
    }

private:
    struct step {
        std::string name;
        std::size_t floor;  // The length of `position_` at the link that this name comes from.
    };

    bool is_bounded() const noexcept { return root_.kind != boundary::none; }

    // The usual case: the directory is there, and one call opens it.
    bool try_whole_parent(std::string parent) {
        for (std::size_t i = pending_.size(); i > 1; --i) parent += fmt::format("{}/", pending_[i - 1].name);
        here_ = try_enter(sys::working_directory, parent);
        if (here_) pending_.resize(1);
        return static_cast<bool>(here_);
    }

    location arrive(std::string name) {
        if (!is_bounded()) return {std::move(here_), std::move(name), {}};
        if (name != ".") position_ = sys::join_path(position_, name);
        if (root_.kind == boundary::view) {
            if (is_hidden(root_, position_)) refuse_hidden();
            // A single file can be a mount too. The sandbox can neither make a mount nor move one here.
            if (const sys::unique_fd entry = sys::try_open(here_, name, O_PATH | O_NOFOLLOW))
                check_mount(entry);
        }
        return {std::move(here_), std::move(name), std::move(position_)};
    }

    void push(const std::vector<std::string>& names) {
        for (const std::string& name : names | std::views::reverse)
            pending_.push_back({name, position_.size()});
    }

    [[noreturn]] void refuse_hidden() const {
        refuse(where_, "leads to a place that is closed to sandboxes");
    }

    [[noreturn]] void refuse_link() const {
        refuse(where_, "passes through a symlink that leads outside the directory that holds it");
    }

    void check_name(const std::string& name) const {
        if (root_.kind == boundary::workspace && position_ == where_.start() &&
            name.starts_with(reserved_prefix))
            refuse(where_, "is reserved: names that start with .tmp at the top of the base belong to runs");
        if (root_.kind != boundary::view) return;
        const std::string next = sys::join_path(position_, name);
        if (is_hidden(root_, next) && !leads_to_a_tree(root_, next)) refuse_hidden();
    }

    void check_mount(sys::fd_view found) const {
        if (!is_on_usable_mount(root_, position_, found))
            refuse(where_, "leads to a mount that the file API does not enter, such as /proc or /sys");
    }

    sys::unique_fd try_enter(sys::fd_view from, const std::string& name) const {
        return sys::try_open(from, name, O_PATH | O_DIRECTORY | (is_bounded() ? O_NOFOLLOW : 0));
    }

    sys::unique_fd open_or_fail(sys::fd_view from, const std::string& name) const {
        return sys::own(try_enter(from, name), "open", where_.shown());
    }

    void move_to(sys::unique_fd directory, const std::string& name) {
        here_ = std::move(directory);
        position_ += fmt::format("{}{}", position_.ends_with('/') ? "" : "/", name);
        check_mount(here_);
    }

    // Opens `position_` from the top. The kernel's `..` would follow a directory that has been moved.
    void retrace() {
        const std::vector<std::string> names = split_path(position_.substr(where_.start().size()));
        if ((retraced_ += names.size()) > max_retraced_names) sys::fail_with(ELOOP, "open", where_.shown());
        position_ = where_.start();
        here_ = root_.view_top ? sys::duplicate(*root_.view_top)
                               : open_or_fail(sys::working_directory, position_);
        for (const std::string& name : names) move_to(open_or_fail(here_, name), name);
    }

    void climb(std::size_t floor) {
        if (root_.kind != boundary::view && position_.size() <= floor) refuse_link();
        position_ = sys::parent_of(position_);
        retrace();
    }

    void enter(const std::string& name) {
        sys::unique_fd next = try_enter(here_, name);
        const int error = errno;
        if (!next && error == ENOTDIR && is_bounded() && follow(name)) return;
        if (!next && error == ENOENT && missing_ == parents::make) next = make(name);
        if (!next) sys::fail_with(error, "open", where_.shown());
        move_to(std::move(next), name);
    }

    sys::unique_fd make(const std::string& name) const {
        // The path may yet be refused, and then nothing may have been made.
        if (is_bounded() && std::ranges::contains(pending_, "..", &step::name))
            refuse(where_, "has `..` after a missing directory, in itself or in a symlink");
        require_writable(where_, position_);
        if (::mkdirat(here_.raw(), name.c_str(), root_.new_directory_mode()) < 0 && errno != EEXIST)
            sys::fail_with(errno, "make the directories of", where_.shown());
        sys::unique_fd made = open_or_fail(here_, name);
        give_to_new_owner(where_, made);
        return made;
    }

    // If `name` is a link, puts its target in its place.
    bool follow(const std::string& name) {
        const auto target = sys::link_target(here_, name);
        if (!target) return false;
        if (root_.kind == boundary::home)
            refuse(where_, fmt::format("passes through the symlink {}, which the file API does not follow",
                                       text::quoted(name)));
        if (++links_ > max_links) sys::fail_with(ELOOP, "open", where_.shown());
        std::vector<std::string> names = split_path(*target);
        if (target->starts_with('/')) start_over(names);
        push(names);
        return true;
    }

    // For the names of an absolute link.
    void start_over(std::vector<std::string>& names) {
        switch (root_.kind) {
            case boundary::none: here_ = open_or_fail(sys::working_directory, "/"); break;
            case boundary::home:
            case boundary::workspace:
                if (!strip_prefix(names, position_)) refuse_link();
                break;
            case boundary::view:
                position_ = "/";
                retrace();
                break;
        }
    }

    const path& where_;
    const root& root_;
    parents missing_;
    sys::unique_fd here_;
    std::string position_;       // The path of `here_`, under a boundary.
    std::vector<step> pending_;  // The next is the last.
    int links_ = 0;
    std::size_t retraced_ = 0;
};

}  // namespace

void require_writable(const path& where, std::string_view directory) {
    if (!is_writable(where.under(), directory))
        refuse(where, "is read-only: it lies outside the home, the temporary directories and `writable`");
}

void give_to_new_owner(const path& where, sys::fd_view made) {
    const auto& owner = where.under().new_owner;
    if (!owner || ::fchownat(made.raw, "", owner->first, owner->second, AT_EMPTY_PATH) == 0) return;
    // Some volumes have no owners.
    if (errno != ENOSYS && errno != EPERM && errno != EOPNOTSUPP)
        sys::fail_with(errno, "set the owner of", where.shown());
}

location locate(const path& where, last_link last, parents missing) {
    return walker{where, missing}.walk(last);
}

}  // namespace sbx::files

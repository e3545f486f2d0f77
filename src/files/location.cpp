#include "sbx/files/location.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>

namespace sbx::files {
namespace {

constexpr int most_links = 40;

// Goes one name at a time, so the kernel never follows a link or `..` on our behalf under a boundary.
class walker {
public:
    walker(const path& where, parents missing) : where_{where}, kind_{where.under().kind}, missing_{missing} {
        if (kind_ != boundary::none) {
            push(where.names());
            reopen();
        } else {
            const std::string top = where.shown().starts_with('/') ? "/" : "./";
            push(split_path(where.shown()));
            if (!try_whole_parent(top)) here_ = open_or_fail(sys::working_directory, top);
        }
    }

    location walk(last_link last) && {
        while (!pending_.empty()) {
            std::string name = std::move(pending_.back());
            pending_.pop_back();
            if (name == ".." && kind_ != boundary::none) {
                climb();
            } else if (!pending_.empty()) {
                enter(name);
            } else if (last == last_link::keep || !follow(name)) {
                refuse_reserved(name);
                return arrive(std::move(name));
            }
        }
        return arrive(".");
    }

private:
    // The usual case: the directory is there, and one call opens it.
    bool try_whole_parent(std::string parent) {
        for (std::size_t i = pending_.size(); i > 1; --i) text::append(parent, pending_[i - 1], "/");
        here_ = try_enter(sys::working_directory, parent);
        if (here_ && !pending_.empty()) pending_.resize(1);
        return static_cast<bool>(here_);
    }

    location arrive(std::string name) {
        if (kind_ == boundary::none) return {std::move(here_), std::move(name), {}};
        if (name != ".") entered_.push_back(name);
        return {std::move(here_), std::move(name),
                sys::join_path(where_.top().real, text::join(entered_, "/"))};
    }

    void push(const std::vector<std::string>& names) {
        pending_.insert(pending_.end(), names.rbegin(), names.rend());
    }

    [[noreturn]] void refuse(std::string_view why) const {
        sys::fail_invalid(text::cat("path ", text::quoted(where_.shown()), " ", why));
    }

    void refuse_reserved(std::string_view name) const {
        if (kind_ == boundary::fenced && entered_.empty() && name.starts_with(reserved_prefix)) {
            refuse("is reserved: names that start with .tmp at the top of the base belong to runs");
        }
    }

    sys::unique_fd try_enter(sys::fd_view from, const std::string& name) const {
        return sys::try_open(from, name, O_PATH | O_DIRECTORY | (kind_ == boundary::none ? 0 : O_NOFOLLOW));
    }

    sys::unique_fd open_or_fail(sys::fd_view from, const std::string& name) const {
        return sys::own(try_enter(from, name), "open", where_.shown());
    }

    void reopen() {
        here_ = open_or_fail(sys::working_directory, where_.top().real);
        for (const std::string& name : entered_) here_ = open_or_fail(here_, name);
    }

    void climb() {
        if (entered_.empty()) refuse("leads outside the base directory, through a symlink");
        entered_.pop_back();
        reopen();
    }

    void enter(const std::string& name) {
        refuse_reserved(name);
        sys::unique_fd next = try_enter(here_, name);
        const int error = errno;
        if (!next && error == ENOTDIR && kind_ != boundary::none && follow(name)) return;
        if (!next && error == ENOENT && missing_ == parents::make) {
            // Only a link's target still holds `..`. It may yet lead out, and then nothing may have been
            // made.
            if (kind_ != boundary::none && std::ranges::contains(pending_, ".."))
                refuse("passes through a symlink to a missing directory");
            if (::mkdirat(here_.raw(), name.c_str(), where_.under().new_directory_mode()) < 0 &&
                errno != EEXIST) {
                sys::fail_with(errno, "make the directories of", where_.shown());
            }
            next = open_or_fail(here_, name);
            give_to_new_owner(where_, next);
        }
        if (!next) sys::fail_with(error, "open", where_.shown());
        here_ = std::move(next);
        entered_.push_back(name);
    }

    // If `name` is a link, puts its target in its place.
    bool follow(const std::string& name) {
        const auto target = sys::link_target(here_, name);
        if (!target) return false;
        if (kind_ == boundary::home)
            refuse(text::cat("passes through the symlink ", text::quoted(name),
                             ", which the file API does not follow"));
        if (++links_ > most_links) sys::fail_with(ELOOP, "open", where_.shown());
        std::string_view rest = *target;
        if (rest.starts_with('/') && kind_ == boundary::none) {
            here_ = open_or_fail(sys::working_directory, "/");
        } else if (rest.starts_with('/')) {
            if (!sys::is_within(rest, where_.top().real))
                refuse("leads outside the base directory, through a symlink");
            rest.remove_prefix(where_.top().real.size());
            entered_.clear();
            reopen();
        }
        push(split_path(rest));
        return true;
    }

    const path& where_;
    boundary kind_;
    parents missing_;
    sys::unique_fd here_;
    std::vector<std::string> entered_;
    std::vector<std::string> pending_;  // The next name is the last.
    int links_ = 0;
};

}  // namespace

void give_to_new_owner(const path& where, sys::fd_view made) {
    if (const auto& owner = where.under().new_owner)
        sys::check(::fchownat(made.raw, "", owner->first, owner->second, AT_EMPTY_PATH), "set the owner of",
                   where.shown());
}

location locate(const path& where, last_link last, parents missing) {
    return walker{where, missing}.walk(last);
}

}  // namespace sbx::files

#include "sbx/files/operations.hpp"

#include "sbx/files/location.hpp"
#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace sbx::files {
namespace {

constexpr std::size_t max_unsized_bytes = 64 << 20;

void require_regular(const sys::file_status& status, const path& where) {
    if (S_ISREG(status.st_mode)) return;
    const bool directory = S_ISDIR(status.st_mode);
    sys::fail(directory ? sys::cause::conflict : sys::cause::invalid,
              fmt::format("cannot read {}{}", text::quoted(where.shown()),
                          directory ? ": it is a directory" : ": it is not a regular file"),
              directory ? EISDIR : 0);
}

// To the kernel, a final slash asks for a directory.
std::string name_on_machine(const path& where) {
    return where.whole() + (where.shown().ends_with('/') || where.shown().ends_with("/.") ? "/" : "");
}

// Where a path leads, with every link followed that may be. With no boundary that is the kernel's job.
class opener {
public:
    explicit opener(const path& where) : where_{where}, is_bounded_{where.under().kind != boundary::none} {
        found_ = is_bounded_ ? locate(where, last_link::follow) : location{.name = name_on_machine(where)};
    }

    const std::string& real_path() const noexcept { return found_.real_path; }

    sys::file_status look() const {
        sys::file_status status{};
        sys::check(
            ::fstatat(directory().raw, found_.name.c_str(), &status, is_bounded_ ? AT_SYMLINK_NOFOLLOW : 0),
            "open", where_.shown());
        return status;
    }

    sys::unique_fd open(int flags) const {
        // O_NONBLOCK: the sandbox may have put a FIFO at this name.
        flags |= O_NONBLOCK | (is_bounded_ ? O_NOFOLLOW : 0);
        sys::unique_fd file =
            sys::own(sys::try_open(directory(), found_.name, flags), "open", where_.shown());
        // A hard link can bring another's file into a home.
        if (const root& under = where_.under();
            under.kind == boundary::home && under.user && sys::status_of(file).st_uid != under.user->uid) {
            sys::fail_invalid(fmt::format("cannot open {}: it does not belong to the sandbox",
                                          text::quoted(where_.shown())));
        }
        return file;
    }

private:
    sys::fd_view directory() const noexcept {
        return is_bounded_ ? found_.directory : sys::working_directory;
    }

    const path& where_;
    bool is_bounded_;
    location found_;
};

std::string checked_directory(const location& found, const path& where) {
    sys::own(sys::try_open(found.directory, found.name, O_PATH | O_DIRECTORY | O_NOFOLLOW),
             "use the directory", where.shown());
    return found.real_path;
}

// A copy is followed by the removal of its source, so what would forbid either is found first.
move_outcome plan_copy(const path& from, const location& source, const sys::file_status& status,
                       const location& target, move_outcome needed) {
    const auto replaced = sys::status_at(target.directory, target.name);
    if (replaced.transform(sys::file_id::of) == sys::file_id::of(status))
        return move_outcome::done;  // One file, seen through two mounts.
    if (S_ISDIR(status.st_mode) && status.st_dev != sys::status_of(source.directory).st_dev)
        sys::fail_with(EBUSY, "move", from.shown());
    if (sys::is_write_protected(source.directory, ".")) sys::fail_with(errno, "move", from.shown());
    return needed;
}

}  // namespace

sys::file_status with_readable_size(const path& where, std::string_view below, sys::file_status own) try {
    const root& under = where.under();
    if (!S_ISLNK(own.st_mode) || under.kind == boundary::home || under.kind == boundary::workspace)
        return own;
    const path link{under, sys::join_path(where.shown(), below)};
    if (const sys::file_status target = opener{link}.look(); S_ISREG(target.st_mode))
        own.st_size = target.st_size;
    return own;
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::exhausted) throw;
    return own;
}

std::expected<sys::file_status, int> describe(const path& where) {
    const root& under = where.under();
    const auto describe_at = [&](sys::fd_view directory,
                                 const std::string& name) -> std::expected<sys::file_status, int> {
        if (const auto status = sys::status_at(directory, name))
            return with_readable_size(where, "", *status);
        return std::unexpected{errno};
    };
    const sys::acting_as user{under.user};
    if (under.kind == boundary::none) return describe_at(sys::working_directory, name_on_machine(where));
    const location found =
        locate(where, under.kind == boundary::workspace ? last_link::follow : last_link::keep);
    return describe_at(found.directory, found.name);
}

opened open(const path& where, int flags) {
    const opener target{where};
    return {target.open(flags), target.real_path()};
}

content read(const path& where, std::uint64_t offset, std::optional<std::uint64_t> length,
             std::size_t short_bytes) {
    const sys::acting_as user{where.under().user};
    // Merely opening a device or a FIFO has effects, so look first.
    const opener target{where};
    require_regular(target.look(), where);
    content found{.file = target.open(O_RDONLY)};
    const sys::file_status status = sys::status_of(found.file);
    require_regular(status, where);
    found.file_size = status.st_size;
    found.length =
        std::min(length.value_or(found.file_size), found.file_size - std::min(offset, found.file_size));
    if (found.length > short_bytes) return found;

    // Files in /proc and /sys give a size of 0 or one page, whatever they hold.
    const bool unsized = status.st_blocks == 0 && found.file_size <= (64 << 10);
    const std::size_t limit =
        unsized ? std::min<std::uint64_t>(length.value_or(~0ULL), max_unsized_bytes + 1) : found.length;
    found.bytes = sys::read_at(std::exchange(found.file, {}), offset, limit, where.shown(), found.length);
    if (found.bytes.size() > max_unsized_bytes && unsized) {
        sys::fail_invalid(
            fmt::format("cannot read {}: it has no size and holds over 64 MiB; read it in ranges",
                        text::quoted(where.shown())));
    }
    found.length = found.bytes.size();
    return found;
}

std::string make_directory(const path& where) {
    const sys::acting_as user{where.under().user};
    const location found = locate(where, last_link::follow, parents::make);
    if (sys::status_at(found.directory, found.name)) return checked_directory(found, where);
    require_writable(where, sys::parent_of(found.real_path));
    if (::mkdirat(found.directory.raw(), found.name.c_str(), where.under().new_directory_mode()) == 0) {
        if (where.under().new_owner)
            give_to_new_owner(where,
                              sys::open(found.directory, found.name, O_PATH | O_DIRECTORY | O_NOFOLLOW));
        return found.real_path;
    }
    if (errno != EEXIST) sys::fail_with(errno, "make the directory", where.shown());
    return checked_directory(found, where);
}

std::string require_directory(const path& where) {
    const sys::acting_as user{where.under().user};
    return checked_directory(locate(where, last_link::follow), where);
}

move_outcome move(const path& from, const path& to) {
    const sys::acting_as user{from.under().user};
    const std::string operation = fmt::format("move {} to", text::quoted(from.shown()));
    const auto locate_entry = [&](const path& where, parents missing) {
        location found = locate(where, last_link::keep, missing);
        if (found.name == "." || found.name == ".." ||
            (where.under().is_image && is_mount_point(found.directory, found.name)))
            sys::fail_with(EBUSY, operation, to.shown());
        require_writable(where, sys::parent_of(found.real_path));
        return found;
    };
    const location source = locate_entry(from, parents::must_exist);
    const auto status = sys::status_at(source.directory, source.name);
    if (!status) sys::fail_with(errno, "move", from.shown());
    const location target = locate_entry(to, parents::make);
    if (::renameat(source.directory.raw(), source.name.c_str(), target.directory.raw(),
                   target.name.c_str()) == 0)
        return move_outcome::done;
    // Not EINVAL or EPERM, which here also mean a move into itself, or out of a sticky directory.
    const bool no_rename = errno == ENOSYS || errno == EOPNOTSUPP;
    if (!no_rename && errno != EXDEV) sys::fail_with(errno, operation, to.shown());
    return plan_copy(from, source, *status, target,
                     no_rename ? move_outcome::no_rename : move_outcome::needs_copy);
}

}  // namespace sbx::files

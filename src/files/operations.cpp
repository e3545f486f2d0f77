#include "sbx/files/operations.hpp"

#include "sbx/files/location.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>
#include <cstdio>

namespace sbx::files {
namespace {

constexpr std::size_t most_unsized_bytes = 64 << 20;

void require_regular(const sys::file_status& status, const path& where) {
    if (S_ISREG(status.st_mode)) return;
    const bool directory = S_ISDIR(status.st_mode);
    sys::fail(directory ? sys::cause::conflict : sys::cause::invalid,
              text::cat("cannot read ", text::quoted(where.shown()),
                        directory ? ": it is a directory" : ": it is not a regular file"));
}

// Where a path leads, with every link followed that may be. With no boundary that is the kernel's job.
class opener {
public:
    explicit opener(const path& where) : where_{where}, is_bounded_{where.under().kind != boundary::none} {
        found_ = is_bounded_ ? locate(where, last_link::follow) : location{.name = where.shown()};
    }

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
        if (const auto owner = where_.under().owner; owner && sys::status_of(file).st_uid != *owner) {
            sys::fail_invalid(text::cat("cannot open ", text::quoted(where_.shown()),
                                        ": it does not belong to the sandbox"));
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

}  // namespace

sys::file_status with_readable_size(const root& under, sys::fd_view directory, const std::string& name,
                                    sys::file_status own) {
    sys::file_status target{};
    if (under.kind == boundary::none && S_ISLNK(own.st_mode) &&
        ::fstatat(directory.raw, name.c_str(), &target, 0) == 0 && S_ISREG(target.st_mode)) {
        own.st_size = target.st_size;
    }
    return own;
}

std::expected<sys::file_status, int> describe(const path& where) {
    const root& under = where.under();
    const auto describe_at = [&](sys::fd_view directory,
                                 const std::string& name) -> std::expected<sys::file_status, int> {
        if (const auto status = sys::status_at(directory, name))
            return with_readable_size(under, directory, name, *status);
        return std::unexpected{errno};
    };
    if (under.kind == boundary::none) return describe_at(sys::working_directory, where.shown());
    const sys::acting_as owner{under.owner};
    const location found = locate(where, under.kind == boundary::home ? last_link::keep : last_link::follow);
    return describe_at(found.directory, found.name);
}

sys::unique_fd open(const path& where, int flags) {
    return opener{where}.open(flags);
}

content read(const path& where, std::uint64_t offset, std::optional<std::uint64_t> length,
             std::size_t short_bytes) {
    const sys::acting_as owner{where.under().owner};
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
        unsized ? std::min<std::uint64_t>(length.value_or(~0ULL), most_unsized_bytes + 1) : found.length;
    found.bytes = sys::read_at(std::exchange(found.file, {}), offset, limit, where.shown(), found.length);
    if (found.bytes.size() > most_unsized_bytes && unsized) {
        sys::fail_invalid(text::cat("cannot read ", text::quoted(where.shown()),
                                    ": it has no size and holds over 64 MiB; read it in ranges"));
    }
    found.length = found.bytes.size();
    return found;
}

std::string make_directory(const path& where) {
    const sys::acting_as owner{where.under().owner};
    const location found = locate(where, last_link::follow, parents::make);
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
    const sys::acting_as owner{where.under().owner};
    return checked_directory(locate(where, last_link::follow), where);
}

std::optional<mode_t> mode_of(const path& where) {
    const sys::acting_as owner{where.under().owner};
    const location found = locate(where, last_link::follow, parents::make);
    return sys::status_at(found.directory, found.name)
        .transform([](const sys::file_status& status) -> mode_t { return status.st_mode & 07777; });
}

void restore_mode(const path& where, std::optional<mode_t> earlier) {
    const auto set = [&](const std::string& file, mode_t mode) {
        sys::check(::chmod(file.c_str(), mode), "set the mode of", where.shown());
    };
    if (where.under().owner && where.names().empty()) return set(where.top().real, S_IRWXU);
    if (!earlier || mode_of(where) == earlier) return;
    const sys::acting_as owner{where.under().owner};
    const sys::unique_fd directory = open(where, O_PATH | O_DIRECTORY);
    set(sys::proc_path(directory), *earlier);
}

void move(const path& from, const path& to) {
    const sys::acting_as owner{from.under().owner};
    const location source = locate(from, last_link::keep);
    if (!sys::status_at(source.directory, source.name)) sys::fail_with(errno, "move", from.shown());
    const location target = locate(to, last_link::keep, parents::make);
    const std::string operation = text::cat("move ", text::quoted(from.shown()), " to");
    sys::check(
        ::renameat(source.directory.raw(), source.name.c_str(), target.directory.raw(), target.name.c_str()),
        operation, to.shown());
}

}  // namespace sbx::files

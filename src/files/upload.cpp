#include "sbx/files/upload.hpp"

#include "sbx/files/attributes.hpp"
#include "sbx/files/in_place.hpp"
#include "sbx/files/view_rules.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/sys/splice.hpp"
#include "sbx/text/strings.hpp"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace sbx::files {
namespace {

constexpr std::uint64_t max_bytes_in_memory = 256 << 20;
constexpr mode_t permission_bits = 07777;

// /dev/null, /dev/zero and /dev/full, which never block.
bool is_bottomless(const sys::file_status& status) {
    return S_ISCHR(status.st_mode) && std::ranges::any_of(std::array{3U, 5U, 7U}, [&](unsigned number) {
               return status.st_rdev == makedev(1, number);
           });
}

// Mounts of object stores have no agreed way to say that they lack a call.
bool is_unsupported(int error) {
    return error == ENOSYS || error == EOPNOTSUPP || error == EPERM || error == EINVAL;
}

std::string staging_name() {
    return fmt::format(".sbx-upload-{}", sys::random_hex(16));
}

}  // namespace

upload::upload(path where, write_options options) : where_{std::move(where)}, options_{options} {
    const root& under = where_.under();
    if (std::max(offset(), options_.truncate_to.value_or(0)) > under.max_file_bytes)
        sys::fail_with(EFBIG, "write", where_.shown());
    if (under.kind == boundary::none && where_.shown().ends_with('/'))
        sys::fail_with(EISDIR, "write", where_.shown());
    open_sink();
    // The body may be written with the server's rights, which would keep what the user's own write clears.
    if (method_ == method::direct && under.user && !under.user->is_root) {
        if (const mode_t mode = sys::status_of(sink_).st_mode; (mode & (S_ISUID | S_ISGID)) != 0)
            ::fchmod(sink_.raw(), mode & ~(S_ISUID | ((mode & S_IXGRP) != 0 ? S_ISGID : 0)));
    }
}

void upload::open_sink() {
    const root& under = where_.under();
    const sys::acting_as user{under.user};
    target_ = locate(where_, last_link::follow, options_.missing);
    require_writable(where_, sys::parent_of(target_.real_path));
    existing_ = sys::status_at(target_.directory, target_.name);
    if (!existing_ && errno != ENOENT) sys::fail_with(errno, "write", where_.shown());

    if (existing_ && under.kind == boundary::none && is_bottomless(*existing_)) {
        options_ = {};
        sink_ = sys::open(target_.directory, target_.name, O_WRONLY);
    } else if (existing_ && !S_ISREG(existing_->st_mode)) {
        sys::fail_invalid(
            fmt::format("cannot write {}{}", text::quoted(where_.shown()),
                        S_ISDIR(existing_->st_mode) ? ": it is a directory" : ": it is not a regular file"));
    } else if (options_.offset) {
        sink_ = open_target(O_CREAT);
    } else {
        stage();
    }
}

upload::~upload() {
    sink_ = {};  // NFS and FUSE remove an open file by renaming it, which not every volume can.
    if (!staged_name_.empty()) ::unlinkat(target_.directory.raw(), staged_name_.c_str(), 0);
}

std::uint64_t upload::max_bytes() const noexcept {
    return staged_in_memory_ ? max_bytes_in_memory : where_.under().max_file_bytes - offset();
}

sys::unique_fd upload::open_target(int flags) {
    const auto attempt = [&] {
        return sys::try_open(target_.directory, target_.name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | flags,
                             options_.mode.value_or(where_.under().new_file_mode()));
    };
    sys::unique_fd file = attempt();
    // An earlier range may have set a read-only mode. Others in flight keep setting it again.
    for (int tries = 0; !file && errno == EACCES && options_.mode && tries < 1000; ++tries) {
        if (::fchmodat(target_.directory.raw(), target_.name.c_str(), *options_.mode | S_IWUSR,
                       AT_SYMLINK_NOFOLLOW) < 0)
            sys::fail_with(EACCES, "write", where_.shown());
        file = attempt();
    }
    sys::check(file.raw(), "write", where_.shown());
    const sys::file_status status = sys::status_of(file);
    const root& under = where_.under();
    if (!S_ISREG(status.st_mode) || (under.is_private && under.user && status.st_uid != under.user->uid))
        sys::fail_with(EPERM, "write", where_.shown());
    set_mode(file);
    return file;
}

void upload::set_mode(sys::fd_view file) const {
    // A volume with no chmod may give the right mode by itself.
    if (options_.mode && options_.mode != (sys::status_of(file).st_mode & permission_bits))
        sys::check(::fchmod(file.raw, *options_.mode), "set the mode of", where_.shown());
}

// A rename asks only the directory, so the file is asked here.
void upload::require_permission(const sys::file_status& old) const {
    const root& under = where_.under();
    // Whoever states a mode means to change it, as the owner may.
    if (options_.mode && old.st_uid == (under.user ? under.user->uid : ::geteuid())) return;
    if (under.new_owner && (old.st_mode & S_IWUSR) == 0) sys::fail_with(EACCES, "write", where_.shown());
    if (sys::is_write_protected(target_.directory, target_.name))
        sys::fail_with(errno, "write", where_.shown());
}

void upload::stage() {
    if (existing_) require_permission(*existing_);
    if (existing_ && existing_->st_blocks == 0 && is_kernel_file(target_.directory)) {
        method_ = method::kernel_file;
    } else {
        const bool inode_must_stay =
            existing_ && (existing_->st_nlink > 1 ||
                          (where_.under().is_image && is_mount_point(target_.directory, target_.name)));
        method_ = inode_must_stay ? method::copy_in_place : method::rename;
        const mode_t mode = existing_ || options_.mode ? 0600 : where_.under().new_file_mode();
        // With no name, not even a crash leaves it behind.
        sink_ = sys::try_open(target_.directory, ".", O_RDWR | O_TMPFILE, mode);
        if (!sink_ && (is_unsupported(errno) || errno == EISDIR)) {
            const std::string name = staging_name();
            sink_ = sys::try_open(target_.directory, name, O_RDWR | O_CREAT | O_EXCL, mode);
            if (sink_) staged_name_ = name;
        }
        if (sink_) return;
        if (!existing_ || (errno != EACCES && errno != EROFS && errno != EPERM))
            sys::fail_with(errno, "write", where_.shown());
        method_ = method::copy_in_place;  // The file may be writable although its directory is not.
    }
    staged_in_memory_ = true;
    sink_ = sys::make_memory_file({});
}

// This and `try_rename` return `rename`, or else the method that has to be used instead.
upload::method upload::take_over_metadata(const sys::file_status& old) {
    const sys::file_status staged = sys::status_of(sink_);
    const bool same_owner = staged.st_uid == old.st_uid && staged.st_gid == old.st_gid;
    if (!same_owner && ::fchown(sink_.raw(), old.st_uid, old.st_gid) < 0) return method::copy_in_place;
    const sys::unique_fd file = sys::try_open(target_.directory, target_.name, O_PATH | O_NOFOLLOW);
    if (!file && errno != ENOENT) sys::fail_with(errno, "write", where_.shown());
    if (file && !copy_attributes(file, sink_, attributes_for::new_content)) return method::copy_in_place;
    if (options_.mode || ::fchmod(sink_.raw(), old.st_mode & permission_bits) == 0) return method::rename;
    if (!is_unsupported(errno)) sys::fail_with(errno, "set the mode of", where_.shown());
    return staged.st_mode == old.st_mode ? method::rename : method::overwrite;
}

upload::method upload::try_rename() {
    if (!existing_) {
        give_to_new_owner(where_, sink_);
    } else if (const method possible = take_over_metadata(*existing_); possible != method::rename) {
        return possible;
    }
    set_mode(sink_);
    const int directory = target_.directory.raw();
    if (staged_name_.empty()) {
        const auto link_as = [&](const std::string& name) {
            return ::linkat(AT_FDCWD, sys::proc_path(sink_).c_str(), directory, name.c_str(),
                            AT_SYMLINK_FOLLOW);
        };
        if (!existing_ && link_as(target_.name) == 0) return method::rename;
        const std::string name = staging_name();
        sys::check(link_as(name), "write", where_.shown());
        staged_name_ = name;
    }
    if (::renameat(directory, staged_name_.c_str(), directory, target_.name.c_str()) < 0) {
        if (existing_ && (errno == EBUSY || errno == EXDEV)) return method::copy_in_place;  // A mount point.
        if (is_unsupported(errno) || errno == EXDEV) return method::overwrite;
        sys::fail_with(errno, "write", where_.shown());
    }
    staged_name_.clear();
    return method::rename;
}

void upload::overwrite(std::uint64_t size) {
    // Such a volume may not read through a descriptor that has written.
    if (sys::unique_fd reopened =
            sys::try_open(target_.directory, staged_name_, O_RDONLY | O_NOFOLLOW | O_NONBLOCK))
        sink_ = std::move(reopened);
    const turn_to_write turn{target_.directory, target_.name};
    sys::unique_fd file = open_target(O_CREAT | O_TRUNC);
    if (!existing_) give_to_new_owner(where_, file);
    sys::copy_range(sink_, file, 0, size, where_.shown());
    sys::check(::close(file.release()), "write", where_.shown());
}

void upload::commit(std::uint64_t body_bytes) {
    const sys::acting_as user{where_.under().user};
    if (options_.truncate_to)
        sys::check(::ftruncate(sink_.raw(), static_cast<off_t>(*options_.truncate_to)), "truncate",
                   where_.shown());
    // Before the old file is touched.
    if (method_ != method::direct) sys::flush(sink_, where_.shown());
    if (method_ == method::rename) method_ = try_rename();
    const std::uint64_t size = options_.truncate_to.value_or(body_bytes);
    switch (method_) {
        case method::direct:
            if ((options_.mode.value_or(0) & (S_ISUID | S_ISGID)) != 0)
                set_mode(sink_);  // Writing cleared these.
            sys::check(::close(sink_.release()), "write", where_.shown());
            break;
        case method::rename: break;
        case method::copy_in_place: copy_in_place(sink_, size, open_target(0), where_.shown()); break;
        case method::overwrite: overwrite(size); break;
        case method::kernel_file: {
            // These files take their value in a single write.
            const std::string value = sys::read_at(sink_, 0, body_bytes, where_.shown());
            const sys::unique_fd file =
                sys::own(sys::try_open(target_.directory, target_.name, O_WRONLY | O_NONBLOCK), "write",
                         where_.shown());
            sys::check(::write(file.raw(), value.data(), value.size()), "write", where_.shown());
            break;
        }
    }
    sink_ = {};
}

void write(const path& where, const write_options& options, std::string_view bytes) {
    const sys::acting_as user{where.under().user};
    upload file{where, options};
    if (bytes.size() > file.max_bytes()) sys::fail_with(EFBIG, "write", where.shown());
    sys::write_at(file.sink(), bytes, file.offset(), where.shown());
    file.commit(bytes.size());
}

}  // namespace sbx::files

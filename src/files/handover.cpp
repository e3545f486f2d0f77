#include "sbx/files/handover.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace sbx::files {
namespace {

// A bind mount has the device number of its source, so only statx can tell. Not every libc declares it.
bool is_mount_point(sys::fd_view file) {
    constexpr std::uint64_t mount_root = 0x2000;
    struct {
        std::uint64_t before, attributes, after[30];
    } status{};
    sys::check(::syscall(SYS_statx, file.raw, "", AT_EMPTY_PATH, 0, &status), "look for a mount point");
    return (status.attributes & mount_root) != 0;
}

// A read-only volume, or one that has no owners, is left as it is.
void check_unless_fixed(int result, std::string_view operation, std::string_view path) {
    if (result < 0 && errno != EROFS && errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
        sys::fail_with(errno, operation, path);
}

}  // namespace

handover::handover(const std::string& real_path, uid_t uid, gid_t gid)
    : shown_{real_path}, uid_{uid}, gid_{gid},
      cursor_{sys::open(sys::open_without_links(real_path), ".", O_RDONLY | O_DIRECTORY)}, levels_(1) {}

void handover::give(sys::fd_view file, const sys::file_status& status) const {
    if (status.st_uid != 0) return;
    const gid_t gid = status.st_gid == 0 ? gid_ : status.st_gid;
    check_unless_fixed(::fchownat(file.raw, "", uid_, gid, AT_EMPTY_PATH), "set an owner in", shown_);
}

void handover::visit(const std::string& name) {
    const sys::unique_fd file = sys::try_open(cursor_.here(), name, O_PATH | O_NOFOLLOW);
    if (!file && errno == ENOENT) return;
    sys::check(file.raw(), "open a file in", shown_);
    const sys::file_status status = sys::status_of(file);
    if (is_mount_point(file) || S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) return;
    if (S_ISDIR(status.st_mode)) return levels_.back().waiting.push_back(name);
    // A file that also has a name outside the tree is not the tree's to give.
    if (status.st_nlink == 1 || ++names_seen_[sys::file_id::of(status)] == status.st_nlink)
        give(file, status);
}

bool handover::step() {
    constexpr std::size_t max_entries = 256;
    for (std::size_t work = 0; work < max_entries && !levels_.empty(); ++work) {
        level& current = levels_.back();
        if (!current.all_read) {
            const auto entries = sys::read_entries(cursor_.here());
            current.all_read = entries.empty();
            for (const sys::directory_entry& entry : entries) visit(entry.name);
            work += entries.size();
        } else if (current.waiting.empty()) {
            give(cursor_.here(), sys::status_of(cursor_.here()));
            levels_.pop_back();
            if (!levels_.empty()) cursor_.ascend();
        } else {
            const std::string name = std::move(current.waiting.back());
            current.waiting.pop_back();
            if (cursor_.descend(name)) {
                levels_.emplace_back();
            } else if (errno != ENOENT && errno != ENOTDIR && errno != EACCES) {
                sys::fail_with(errno, "open a directory in", shown_);
            }
        }
    }
    return !levels_.empty();
}

void let_pass(const std::string& real_path, gid_t gid) {
    const sys::unique_fd directory = sys::open_without_links(real_path);
    const sys::file_status status = sys::status_of(directory);
    if (status.st_uid != 0 || (status.st_mode & (status.st_gid == gid ? S_IXGRP : S_IXOTH)) != 0) return;
    // Through the group if no other has it, so that the host's users gain nothing.
    const bool by_group = status.st_gid == 0 || status.st_gid == gid;
    const std::string name = sys::proc_path(directory);
    if (by_group) check_unless_fixed(::chown(name.c_str(), 0, gid), "set the group of", real_path);
    check_unless_fixed(::chmod(name.c_str(), (status.st_mode & 07777) | (by_group ? S_IXGRP : S_IXOTH)),
                       "set the mode of", real_path);
}

}  // namespace sbx::files

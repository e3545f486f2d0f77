#include "sbx/files/freed_later.hpp"

#include <sys/vfs.h>
#include <unistd.h>

#include <linux/magic.h>

#include <algorithm>
#include <atomic>

namespace sbx::files {
namespace {

constexpr std::size_t most_held = 32;  // In the whole server. Beyond this: the remover waits itself.
std::atomic<std::size_t> held_in_all = 0;

// On a disk that is nearly full, the client's next request may need what this one frees. And NFS renames a
// file that is held instead of removing it.
bool can_wait(sys::fd_view file) noexcept {
    constexpr std::size_t plenty = 16 << 10;
    struct statfs disk{};
    constexpr long local_systems[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
    return ::fstatfs(file.raw, &disk) == 0 &&
           std::ranges::contains(local_systems, static_cast<long>(disk.f_type)) && disk.f_bavail > plenty &&
           disk.f_ffree > plenty;
}

}  // namespace

freed_later::~freed_later() {
    const std::size_t count = held_.size();
    held_.clear();
    held_in_all -= count;
}

void freed_later::hold(sys::fd_view parent, const std::string& name) {
    if (held_in_all >= most_held) return;
    sys::unique_fd file = sys::try_open(parent, name, O_PATH | O_NOFOLLOW);
    if (!file || !can_wait(file)) return;
    held_.push_back(std::move(file));
    ++held_in_all;
}

bool freed_later::remove_directory(sys::fd_view parent, const std::string& name) {
    hold(parent, name);
    return ::unlinkat(parent.raw, name.c_str(), AT_REMOVEDIR) == 0;
}

}  // namespace sbx::files

#include "sbx/files/view_rules.hpp"

#include "sbx/sys/directory.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>

namespace sbx::files {
namespace {

// The kernel's headers leave these out.
constexpr std::uint32_t configfs_magic = 0x62656570;
constexpr std::uint32_t fusectl_magic = 0x65735543;
constexpr std::uint32_t mqueue_magic = 0x19800202;
constexpr std::uint32_t rpc_pipefs_magic = 0x67596969;
constexpr std::uint32_t nfsd_magic = 0x6e667364;

constexpr std::uint32_t kernel_systems[] = {
    PROC_SUPER_MAGIC,     SYSFS_MAGIC,       CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, DEBUGFS_MAGIC,
    TRACEFS_MAGIC,        SECURITYFS_MAGIC,  SELINUX_MAGIC,      SMACK_MAGIC,         BPF_FS_MAGIC,
    PSTOREFS_MAGIC,       EFIVARFS_MAGIC,    BINFMTFS_MAGIC,     DEVPTS_SUPER_MAGIC,  NSFS_MAGIC,
    RDTGROUP_SUPER_MAGIC, XENFS_SUPER_MAGIC, configfs_magic,     fusectl_magic,       mqueue_magic,
    rpc_pipefs_magic,     nfsd_magic};

}  // namespace

bool is_kernel_file(sys::fd_view file) {
    struct statfs system{};
    // Only a volume fails to answer.
    return ::fstatfs(file.raw, &system) == 0 &&
           std::ranges::contains(kernel_systems, static_cast<std::uint32_t>(system.f_type));
}

bool is_mount_point(sys::fd_view directory, const std::string& name) noexcept {
    constexpr std::uint64_t mount_root = 0x2000;
    struct statx status{};
    return ::statx(directory.raw, name.c_str(), AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & mount_root) != 0;
}

bool is_writable(const root& under, std::string_view directory) {
    return under.kind != boundary::view || under.is_image ||
           std::ranges::any_of(under.trees,
                               [&](const tree& own) { return sys::is_within(directory, own.visible); });
}

bool is_hidden(const root& under, std::string_view real_path) {
    return !is_writable(under, real_path) && std::ranges::any_of(under.hidden, [&](const std::string& place) {
        return sys::is_within(real_path, place);
    });
}

bool leads_to_a_tree(const root& under, std::string_view real_path) {
    return std::ranges::any_of(under.trees,
                               [&](const tree& own) { return sys::is_within(own.visible, real_path); });
}

bool is_on_usable_mount(const root& under, std::string_view real_path, sys::fd_view found) {
    if (under.kind != boundary::view) return true;
    const auto own = std::ranges::find(under.trees, real_path, &tree::visible);
    if (own == under.trees.end() || under.is_image) return !is_kernel_file(found);
    // A view's mounts come off when its keeper ends, and then the host's directory has that name.
    return sys::status_at(sys::working_directory, own->real).transform(sys::file_id::of) ==
           sys::file_id::of(sys::status_of(found));
}

}  // namespace sbx::files

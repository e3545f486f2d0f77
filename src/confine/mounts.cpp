#include "sbx/confine/mounts.hpp"

#include "sbx/sys/failure.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace sbx::confine::mounts {
namespace {

// From <linux/mount.h>, which clashes with <sys/mount.h>.
constexpr unsigned close_on_exec = 1;
constexpr unsigned clone_tree = 1;
constexpr unsigned recursive = 0x8000;
constexpr unsigned source_is_descriptor = 4;
constexpr unsigned set_flag = 0;
constexpr unsigned set_string = 1;
constexpr unsigned create = 6;
constexpr std::uint64_t no_devices = 4;
constexpr std::uint64_t id_mapped = 0x100000;

struct mount_attributes {
    std::uint64_t set = 0;
    std::uint64_t clear = 0;
    std::uint64_t propagation = 0;
    std::uint64_t user_namespace = 0;
};

}  // namespace

void mount_new(const char* type, const std::string& target, unsigned long flags, const char* options) {
    sys::check(::mount(type, target.c_str(), type, flags, options), "mount over", target);
}

sys::unique_fd detached_copy(sys::fd_view source) {
    return sys::own(
        ::syscall(SYS_open_tree, source.raw, "", clone_tree | recursive | AT_EMPTY_PATH | O_CLOEXEC),
        "make a bind mount");
}

void map_ids(sys::fd_view copy, sys::fd_view user_namespace, std::string_view name) {
    const mount_attributes mapped{.set = id_mapped,
                                  .user_namespace = static_cast<std::uint64_t>(user_namespace.raw)};
    sys::check(::syscall(SYS_mount_setattr, copy.raw, "", AT_EMPTY_PATH, &mapped, sizeof mapped),
               "make an id-mapped mount of", name);
}

sys::unique_fd make_overlay(std::span<const std::string> layers, const std::string& upper,
                            const std::string& work) {
    const sys::unique_fd context = sys::own(::syscall(SYS_fsopen, "overlay", close_on_exec), "use overlayfs");
    const auto set = [&](const char* key, const char* value) {
        sys::check(
            ::syscall(SYS_fsconfig, context.raw(), value != nullptr ? set_string : set_flag, key, value, 0),
            "give overlayfs its option", key);
    };
    set("source", "overlay");
    for (const std::string& layer : layers)
        set("lowerdir+", layer.c_str());  // One string would end at 4 KiB.
    set("upperdir", upper.c_str());
    set("workdir", work.c_str());
    // Kernels differ in these defaults. With them off, an upper directory is a layer like any other.
    set("redirect_dir", "nofollow");
    set("metacopy", "off");
    set("index", "off");
    set("volatile", nullptr);  // Or each unmount would sync the whole disk.
    sys::check(::syscall(SYS_fsconfig, context.raw(), create, nullptr, nullptr, 0),
               "mount the image's layers");
    return sys::own(::syscall(SYS_fsmount, context.raw(), close_on_exec, no_devices),
                    "mount the image's layers");
}

void attach(sys::fd_view detached, sys::fd_view directory, const std::string& name) {
    sys::check(::syscall(SYS_move_mount, detached.raw, "", directory.raw, name.c_str(), source_is_descriptor),
               "mount over", name);
}

}  // namespace sbx::confine::mounts

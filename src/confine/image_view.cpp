#include "sbx/confine/image_view.hpp"

#include "sbx/confine/mounts.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::confine {
namespace {

using mounts::inert;
using mounts::mount_new;

struct device_node {
    const char* path;
    unsigned major_number;
    unsigned minor_number;
};

constexpr device_node device_nodes[] = {{"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
                                        {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0}};
constexpr std::pair<const char*, const char*> device_links[] = {{"/dev/fd", "/proc/self/fd"},
                                                                {"/dev/stdin", "/proc/self/fd/0"},
                                                                {"/dev/stdout", "/proc/self/fd/1"},
                                                                {"/dev/stderr", "/proc/self/fd/2"},
                                                                {"/dev/ptmx", "pts/ptmx"}};
constexpr const char* device_directories[] = {"/dev/pts", "/dev/shm", "/dev/mqueue", image_proxy_directory};

// The kernel leaves this mark in the work directory of a volatile mount, and refuses to use it again.
void clear_volatile_mark(const std::string& work) {
    const std::string mark = work + "/work/incompat/volatile";
    if (::unlink((mark + "/dirty").c_str()) == 0) ::rmdir(mark.c_str());
}

void pivot_to_layers(const image_root& image, sys::fd_view mapped_layers) {
    // Before Linux 6.15, layers must be on a mount that is attached.
    mounts::attach(mapped_layers, sys::working_directory, image.directory);
    sys::check(::fchdir(mapped_layers.raw), "enter", image.directory);
    clear_volatile_mark(image.work);
    const sys::unique_fd overlay = mounts::make_overlay(image.layers, image.upper, image.work);
    mounts::attach(overlay, sys::working_directory, image.work);
    sys::check(::fchdir(overlay.raw()), "enter the image");
    // This leaves the old root on top of the new one.
    sys::check(::syscall(SYS_pivot_root, ".", "."),
               "call pivot_root, which a container's default seccomp profile refuses");
    sys::check(::umount2(".", MNT_DETACH), "let go of the host's files");
}

// The lowest layer has every mount point, but a higher one may have put anything in its place.
sys::unique_fd directory_at(const std::string& path, int flags = O_NOFOLLOW) {
    if (sys::unique_fd there = sys::try_open(sys::working_directory, path, O_PATH | O_DIRECTORY | flags))
        return there;
    ::unlink(path.c_str());
    sys::check(::mkdir(path.c_str(), 0755), "make the directory", path);
    return sys::open(sys::working_directory, path, O_PATH | O_DIRECTORY);
}

void make_working_directory(const std::string& path) try {
    if (::access(path.c_str(), F_OK) < 0) sys::make_directories(path, 0755);
} catch (const sys::failure&) {  // NOLINT(bugprone-empty-catch): each command that needs it will say so.
}

void make_devices() {
    mount_new("tmpfs", "/dev", MS_NOSUID, "mode=755,size=64m,nr_inodes=32k");
    for (const auto& [path, major_number, minor_number] : device_nodes)
        sys::check(::mknod(path, S_IFCHR | 0666, makedev(major_number, minor_number)), "make the device",
                   path);
    for (const auto& [path, target] : device_links)
        sys::check(::symlink(target, path), "make the link", path);
    for (const char* path : device_directories) sys::check(::mkdir(path, 01777), "make the directory", path);
    const timespec epoch[2]{};  // So that any change to its entries shows.
    sys::check(::utimensat(AT_FDCWD, "/dev", epoch, 0), "set the times of", "/dev");
}

std::string resolver_settings(const policy& wanted) {
    const bool has_resolver = !wanted.has_own_loopback() && ::access("/etc/resolv.conf", F_OK) == 0;
    return has_resolver ? sys::read_file("/etc/resolv.conf", 64 << 10) : "";
}

}  // namespace

image_view::image_view(const policy& wanted, const user_namespace& users) {
    const image_root& image = wanted.image;
    sys::check(::sethostname(image.host_name.data(), image.host_name.size()), "set the host name");
    files_.push_back({.name = "hostname", .content = image.host_name + '\n'});
    files_.push_back(
        {.name = "hosts",
         .content = fmt::format("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
                                "127.0.1.1\t{}\n",
                                image.host_name)});
    files_.push_back({.name = "resolv.conf", .content = resolver_settings(wanted)});
    const sys::unique_fd proc = mounts::detached_copy(sys::open(sys::working_directory, "/proc", O_PATH));
    const sys::unique_fd layers =
        mounts::detached_copy(sys::open(sys::working_directory, image.directory, O_PATH));
    mounts::map_ids(layers, users.handle(), image.directory);

    // The overlay goes on to use these ids for its own files, and the host's root has none on that mount.
    const sys::acting_as root{sys::identity::of_root_at(wanted.uid)};
    ::umask(0);
    pivot_to_layers(image, layers);
    // The image's links are followed only now, when they lead nowhere else, and before /proc is there.
    for (const char* path : {"/proc", "/sys", "/dev"}) directory_at(path);
    const sys::unique_fd etc = directory_at("/etc", 0);
    make_working_directory(image.working_directory);
    make_devices();
    mount_own_files(etc);
    mount_new("tmpfs", "/dev/shm", inert, "mode=1777,size=64m,nr_inodes=32k");
    mount_new("mqueue", "/dev/mqueue", inert);
    mount_new("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC,
              fmt::format("ptmxmode=666,mode=620,gid={},max=256", wanted.uid + 5).c_str());  // 5 is `tty`.
    mount_new("sysfs", "/sys", inert | MS_RDONLY);
    mounts::attach(proc, sys::working_directory, "/proc");
}

void image_view::mount_own_files(sys::fd_view etc) {
    for (own_file& own : files_) {
        // A mount is about to hide this name.
        own.file = sys::open(sys::working_directory, "/dev/shm/" + own.name, O_RDWR | O_CREAT | O_EXCL, 0644);
        sys::write_at(own.file, own.content, 0, own.name);
        const auto covered = sys::status_at(etc, own.name);
        if (!covered) sys::open(etc, own.name, O_RDONLY | O_CREAT | O_EXCL, 0644);
        if (!covered || !S_ISDIR(covered->st_mode))
            mounts::attach(mounts::detached_copy(own.file), etc, own.name);
    }
}

bool image_view::holds_data_in_memory() const noexcept try {
    const auto is_edited = [](const own_file& own) {
        return sys::read_at(own.file, 0, own.content.size() + 1, own.name) != own.content;
    };
    const auto has_entries = [](const char* path) { return !sys::names_in(path).empty(); };
    const auto has_rows = [](const char* kind) {
        return std::ranges::count(sys::read_file(fmt::format("/proc/sysvipc/{}", kind), 4096), '\n') > 1;
    };
    return std::ranges::any_of(files_, is_edited) ||
           std::ranges::any_of(std::span{device_directories}.subspan(1), has_entries) ||
           sys::status_at(sys::working_directory, "/dev").value().st_mtime != 0 ||
           std::ranges::any_of(std::array{"shm", "sem", "msg"}, has_rows);
} catch (const std::exception&) {
    return true;
}

}  // namespace sbx::confine

#include "sbx/confine/view.hpp"

#include "sbx/confine/mounts.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::confine {
namespace {

void bind_onto(sys::fd_view source, const std::string& target) {
    mounts::attach(mounts::detached_copy(source), sys::working_directory,
                   sys::canonical_path(target).value_or(target));
}

void mount_empty(const std::string& target, const char* options) {
    mounts::mount_new("tmpfs", target, mounts::inert, options);
}

// The host may not be changed, so the home's mount point goes on a copy of /home's top level.
void make_room_for_home() {
    const std::string parent = sys::parent_of(private_home);
    if (!sys::status_at(sys::working_directory, parent))
        sys::fail_invalid("the image needs a directory " + parent);
    const sys::unique_fd original = sys::open(sys::working_directory, parent, O_PATH | O_DIRECTORY);
    const std::vector<std::string> names = sys::names_in(parent);
    mount_empty(parent, "mode=755");
    sys::check(::mkdir(private_home, 0700), "make the directory", private_home);
    for (const std::string& name : names) {
        const std::string path = sys::join_path(parent, name);
        const sys::unique_fd directory = sys::try_open(original, name, O_PATH | O_DIRECTORY);
        if (directory && ::mkdir(path.c_str(), 0700) == 0) bind_onto(directory, path);
    }
}

void cover(const std::string& path) {
    const auto status = sys::status_at(sys::working_directory, path);
    if (!status) return;
    if (S_ISDIR(status->st_mode)) return mount_empty(path, "mode=711");
    bind_onto(sys::open(sys::working_directory, "/dev/null", O_PATH), path);
}

void add_line(const std::string& path, const std::string& line) {
    if (!sys::status_at(sys::working_directory, path)) return;
    std::string content = sys::read_file(path, 16 << 20);
    content += fmt::format("{}{}\n", content.empty() || content.ends_with('\n') ? "" : "\n", line);
    const std::string scratch = fmt::format("{}.new", private_home);
    const sys::unique_fd copy = sys::open(sys::working_directory, scratch, O_WRONLY | O_CREAT | O_EXCL, 0644);
    sys::write_at(copy, content, 0, path);
    bind_onto(copy, path);
    ::unlink(scratch.c_str());
}

void raise_loopback() {
    const sys::unique_fd socket =
        sys::own(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "raise the loopback");
    ifreq request{};
    std::string_view{"lo"}.copy(request.ifr_name, IFNAMSIZ);
    request.ifr_flags = IFF_UP | IFF_RUNNING;
    sys::check(::ioctl(socket.raw(), SIOCSIFFLAGS, &request), "raise the loopback");
}

// Of this network namespace alone.
void set_network_option(std::string_view name, std::string_view value) {
    const std::string path = fmt::format("/proc/sys/net/ipv4/{}", name);
    sys::write_at(sys::open(sys::working_directory, path, O_WRONLY), value, 0, path);
}

}  // namespace

int namespaces_for(const policy& wanted) noexcept {
    if (!wanted.private_view) return 0;
    return CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | (wanted.has_image() ? CLONE_NEWUTS : 0) |
           (wanted.has_own_loopback() ? CLONE_NEWNET : 0);
}

void begin_view(const policy& wanted) {
    if (::getpid() != 1) sys::fail_invalid("cannot build a private view outside new namespaces");
    sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
    mounts::mount_new("proc", "/proc", mounts::inert);
    if (!wanted.has_own_loopback()) return;
    raise_loopback();
    set_network_option("ip_unprivileged_port_start", "0");
    if (wanted.has_image())
        set_network_option("ping_group_range",
                           fmt::format("{} {}", wanted.uid, wanted.uid + ids_per_sandbox - 1));
}

void lay_out_host(const host_policy& host, const policy& wanted, const std::optional<user_namespace>& users) {
    ::umask(0022);
    std::vector<sys::unique_fd> sources;  // Opened first: they lie in places that are about to be covered.
    sources.reserve(wanted.binds.size());
    for (const bind_mount& entry : wanted.binds) {
        sources.push_back(mounts::detached_copy(sys::open_without_links(entry.source)));
        if (users) mounts::map_ids(sources.back(), users->handle(), entry.source);
    }

    make_room_for_home();
    if (!wanted.account.empty()) {
        add_line("/etc/passwd",
                 fmt::format("{}:x:{}:{}::{}:/bin/sh", wanted.account, wanted.uid, wanted.uid, private_home));
        add_line("/etc/group", fmt::format("{}:x:{}:", wanted.account, wanted.uid));
    }
    for (auto path = host.hidden.begin(); path != host.hidden.end(); ++path) {
        if (std::find(host.hidden.begin(), path, *path) == path) cover(*path);
    }
    for (std::size_t i = 0; i < sources.size(); ++i) {
        const std::string& target = wanted.binds[i].target;
        if (!sys::status_at(sys::working_directory, target))
            sys::make_directories(target, 0755);  // Under a cover.
        mounts::attach(sources[i], sys::working_directory, target);
    }
    sys::check(::chdir("/"), "enter", "/");
}

}  // namespace sbx::confine

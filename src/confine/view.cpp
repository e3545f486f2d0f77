#include "sbx/confine/view.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::confine {
namespace {

constexpr unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

void bind_onto(sys::fd_view source, const std::string& target) {
    sys::check(::mount(sys::proc_path(source).c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
               "mount over", target);
}

void mount_empty(const std::string& target, const char* options) {
    sys::check(::mount("sbx", target.c_str(), "tmpfs", inert, options), "mount over", target);
}

// The image may not be changed, so the home's mount point goes on a copy of /home's top level.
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
    const std::string lowest_port =
        "/proc/sys/net/ipv4/ip_unprivileged_port_start";  // Of this namespace alone.
    sys::write_at(sys::open(sys::working_directory, lowest_port, O_WRONLY), "0", 0, lowest_port);
}

}  // namespace

int namespaces_for(const policy& wanted) noexcept {
    if (!wanted.private_view) return 0;
    return CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | (wanted.has_own_loopback() ? CLONE_NEWNET : 0);
}

void build_view(const host_policy& host, const policy& wanted) {
    if (::getpid() != 1) sys::fail_invalid("cannot build a private view outside new namespaces");
    sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
    sys::check(::mount("proc", "/proc", "proc", inert, nullptr), "mount", "/proc");
    ::umask(0022);

    std::vector<sys::unique_fd> sources;  // Opened first: they lie in places that are about to be covered.
    sources.reserve(wanted.binds.size());
    for (const bind_mount& entry : wanted.binds) sources.push_back(sys::open_without_links(entry.source));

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
        bind_onto(sources[i], target);
    }
    if (wanted.has_own_loopback()) raise_loopback();
    sys::check(::chdir("/"), "enter", "/");
}

}  // namespace sbx::confine

#include "sbx/sandbox/homes.hpp"

#include "sbx/sandbox/ports.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <sys/file.h>
#include <unistd.h>

namespace sbx::sandbox {
namespace {

constexpr mode_t pass_through_only = 0711;
constexpr std::string_view own_directories[] = {".tmp", proxy_directory};

// `git clean -d` leaves a directory that holds an ignored file. It ignores only itself, because build
// tools also obey the ones above their projects.
constexpr const char* ignore_file = ".gitignore";

void require_safe_ancestry(const std::string& path) {
    for (std::string at = path;; at = sys::parent_of(at)) {
        const sys::file_status status =
            sys::status_of(sys::open(sys::working_directory, at, O_PATH | O_DIRECTORY));
        const auto refuse = [&](std::string_view why) {
            sys::fail_invalid(fmt::format("SBX_HOMES_DIR {}: {}{}", text::quoted(path), at, why));
        };
        if (at == path && (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0))
            refuse(" must belong to root, and be writable by nobody else");
        if ((status.st_mode & S_IXOTH) == 0) refuse(" must let others pass through (chmod o+x)");
        if (at == "/") return;
    }
}

}  // namespace

homes::homes(const std::string& path)
    : path_{sys::make_directories(path, pass_through_only)},
      lock_{sys::open(sys::working_directory, path_, O_RDONLY | O_DIRECTORY)} {
    require_safe_ancestry(path_);
    if (::flock(lock_.raw(), LOCK_EX | LOCK_NB) < 0)
        sys::fail_invalid(fmt::format("SBX_HOMES_DIR {} is in use by another server", text::quoted(path_)));
}

std::vector<files::tree> homes::trees_of(const std::string& id, const settings& chosen) const {
    const std::string home = sys::join_path(path_, id);
    if (!chosen.has_private_view()) return {{home, home}};
    std::vector<files::tree> trees{{confine::private_home, home}};
    for (const auto* paths : {&temporary_directories(), &chosen.writable}) {
        for (const std::string& visible : *paths)
            trees.push_back({visible, fmt::format("{}.view/{}", home, trees.size())});
    }
    return trees;
}

std::vector<std::string> homes::removal_order(const std::string& id) const {
    return {sys::join_path(path_, id + ".view"), sys::join_path(path_, id)};
}

void homes::make(const std::vector<files::tree>& trees, uid_t owner) {
    for (const files::tree& tree : trees) {
        if (&tree == trees.data() + 1) sys::make_directories(sys::parent_of(tree.real), pass_through_only);
        sys::check(::mkdir(tree.real.c_str(), S_IRWXU), "make the directory", tree.real);
        sys::check(::chown(tree.real.c_str(), owner, owner), fmt::format("give to uid {}", owner), tree.real);
    }
}

void homes::make_own_directories(const std::string& home, uid_t owner) {
    const sys::acting_as sandbox_user{owner};
    for (const std::string_view path : own_directories) {
        sys::unique_fd here = sys::open(sys::working_directory, home, O_PATH | O_DIRECTORY);
        bool is_new = false;
        for (std::string_view rest = path; here && !rest.empty();) {
            const std::string name{text::take_until(rest, '/')};
            is_new = ::mkdirat(here.raw(), name.c_str(), S_IRWXU) == 0;
            if (!is_new && errno != EEXIST)
                sys::fail_with(errno, "make the directory", sys::join_path(home, path));
            here = sys::try_open(here, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);  // An old one may be a link.
        }
        if (here && is_new) {
            sys::write_at(sys::open(here, ignore_file, O_WRONLY | O_CREAT | O_EXCL, 0600),
                          fmt::format("/{}\n", ignore_file), 0, ignore_file);
        }
    }
}

bool homes::remove_if_untouched(const std::string& id, std::vector<sys::unique_fd>& held) const {
    const std::string home = sys::join_path(path_, id);
    // The sandbox may have made links of them, but no process is left to do so now.
    const auto is_directory = [](const std::string& path) {
        return S_ISDIR(sys::status_at(sys::working_directory, path).value_or(sys::file_status{}).st_mode);
    };
    const auto remove = [&held](const std::string& path) {
        held.push_back(sys::try_open(sys::working_directory, path, O_PATH | O_NOFOLLOW));
        return ::rmdir(path.c_str()) == 0;
    };
    for (const std::string_view name : own_directories) {
        const std::string path = sys::join_path(home, name);
        const std::string parent = sys::parent_of(path);
        if (!is_directory(parent) || !is_directory(path)) continue;
        ::unlink(sys::join_path(path, ignore_file).c_str());
        remove(path);
        if (parent != home) remove(parent);
    }
    return remove(home) || errno == ENOENT;
}

std::map<std::string, uid_t> homes::leftovers(const uid_range& range) const {
    std::map<std::string, uid_t> found;
    for (const std::string& name : sys::names_in(path_)) {
        const auto status = sys::status_at(lock_, name);
        if (name.size() != 16 || name.find_first_not_of("0123456789abcdef") != name.npos || !status ||
            !S_ISDIR(status->st_mode))
            continue;
        const bool never_handed_over =
            status->st_uid == 0 && sys::names_in(sys::join_path(path_, name)).empty();
        if (never_handed_over || (range.contains(status->st_uid) && status->st_uid != range.killer()))
            found[name] = status->st_uid;
    }
    return found;
}

}  // namespace sbx::sandbox

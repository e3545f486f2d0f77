#include "sbx/images/layer_scan.hpp"

#include "sbx/images/overlay.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"

#include <unistd.h>

namespace sbx::images {
namespace {

constexpr std::size_t entries_per_step = 1024;
constexpr std::string_view deletion_prefix = ".wh.";

}  // namespace

layer_scan::layer_scan(const std::string& path, origin from)
    : origin_{from}, cursor_{sys::open(sys::working_directory, path, O_RDONLY | O_DIRECTORY)} {
    if (origin_ == origin::archive) {
        // An archive of a temporary directory would close `/` to every user but its maker.
        sys::check(::fchown(cursor_.here().raw, 0, 0), "set the owner of", path);
        sys::check(::fchmod(cursor_.here().raw, 0755), "set the mode of", path);
    }
    read_directory();
}

void layer_scan::apply_deletion(const std::string& name) const {
    const sys::fd_view here = cursor_.here();
    if (name == ".wh..opq") return overlay::make_opaque(here);
    if (name.empty() || name == "." || name == ".." || name.starts_with(deletion_prefix)) return;
    const auto namesake = sys::status_at(here, name);
    if (!namesake) return overlay::make_whiteout(here, name);
    if (S_ISDIR(namesake->st_mode))
        overlay::make_opaque(sys::open(here, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
}

std::size_t layer_scan::read_directory() {
    const sys::fd_view here = cursor_.here();
    const sys::file_status before = sys::status_of(here);
    const std::vector<sys::directory_entry> entries = sys::read_all_entries(here);
    std::vector<std::string>& subdirectories = waiting_.emplace_back();
    std::vector<std::string> removed;
    for (const auto& [name, may_be_directory] : entries) {
        const auto status = sys::status_at(here, name);
        if (!status) sys::fail_with(errno, "stat", name);
        if (origin_ == origin::archive && (name.starts_with(deletion_prefix) || S_ISCHR(status->st_mode))) {
            if (::unlinkat(here.raw, name.c_str(), S_ISDIR(status->st_mode) ? AT_REMOVEDIR : 0) == 0)
                removed.push_back(name);
        } else if (S_ISDIR(status->st_mode)) {
            subdirectories.push_back(name);
        } else if (status->st_nlink == 1 || counted_.insert(status->st_ino).second) {
            size_ += status->st_size;
        }
    }
    for (const std::string& name : removed) {
        if (name.starts_with(deletion_prefix)) apply_deletion(name.substr(deletion_prefix.size()));
    }
    const timespec times[] = {before.st_atim, before.st_mtim};
    if (!removed.empty()) sys::check(::futimens(here.raw, times), "set the times of a directory");
    return entries.size();
}

bool layer_scan::step() {
    for (std::size_t work = 0; work < entries_per_step && !waiting_.empty(); ++work) {
        if (waiting_.back().empty()) {
            waiting_.pop_back();
            if (!waiting_.empty()) cursor_.ascend();
            continue;
        }
        if (!cursor_.descend(waiting_.back().back())) sys::fail_with(errno, "open", waiting_.back().back());
        waiting_.back().pop_back();
        work += read_directory();
    }
    return !waiting_.empty();
}

}  // namespace sbx::images

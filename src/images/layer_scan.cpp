#include "sbx/images/layer_scan.hpp"

#include "sbx/files/root.hpp"
#include "sbx/images/overlay.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"

#include <unistd.h>

namespace sbx::images {
namespace {

constexpr std::size_t entries_per_step = 1024;
constexpr std::string_view deletion_prefix = ".wh.";

}  // namespace

void directory_times::note(const std::string& name, time_t modified) {
    constexpr std::size_t max_directories = 1'000'000;  // Beyond this: tar's times stay.
    std::string path;
    for (const std::string& part : files::split_path(name)) path.append(part) += '/';
    if (by_hash_.size() < max_directories) by_hash_[std::hash<std::string>{}(path)] = modified;
}

std::optional<time_t> directory_times::of(const std::string& path) const {
    const auto found = by_hash_.find(std::hash<std::string>{}(path));
    return found == by_hash_.end() ? std::nullopt : std::optional{found->second};
}

layer_scan::layer_scan(const std::string& path, const directory_times* unpacked)
    : unpacked_{unpacked}, cursor_{sys::open(sys::working_directory, path, O_RDONLY | O_DIRECTORY)} {
    if (unpacked_ != nullptr) {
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
    std::vector<std::string>& subdirectories =
        levels_.emplace_back(level{.path_size = path_.size()}).subdirectories;
    std::vector<std::string> removed;
    for (const auto& [name, may_be_directory] : entries) {
        const auto status = sys::status_at(here, name);
        if (!status) sys::fail_with(errno, "stat", name);
        if (unpacked_ != nullptr && (name.starts_with(deletion_prefix) || S_ISCHR(status->st_mode))) {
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
    const time_t modified =
        (unpacked_ != nullptr ? unpacked_->of(path_) : std::nullopt).value_or(before.st_mtime);
    const timespec times[] = {before.st_atim,
                              modified == before.st_mtime ? before.st_mtim : timespec{.tv_sec = modified}};
    if (!removed.empty() || modified != before.st_mtime)
        sys::check(::futimens(here.raw, times), "set the times of", path_);
    return entries.size();
}

bool layer_scan::step() {
    for (std::size_t work = 0; work < entries_per_step && !levels_.empty(); ++work) {
        level& current = levels_.back();
        if (current.subdirectories.empty()) {
            levels_.pop_back();
            if (!levels_.empty()) cursor_.ascend();
            continue;
        }
        path_.resize(current.path_size);
        path_.append(current.subdirectories.back()) += '/';
        if (!cursor_.descend(current.subdirectories.back())) sys::fail_with(errno, "open", path_);
        current.subdirectories.pop_back();
        work += read_directory();
    }
    return !levels_.empty();
}

}  // namespace sbx::images

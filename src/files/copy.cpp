#include "sbx/files/copy.hpp"

#include "sbx/files/attributes.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/splice.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

namespace sbx::files {
namespace {

constexpr std::uint64_t bytes_per_step = 16 << 20;
constexpr std::uint64_t bytes_per_entry = 128 << 10;  // What one entry costs, in the same currency.

// The source may be in use: an entry can vanish, or turn into another kind, at any moment.
void allow_for_change(const std::string& name) {
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != ENXIO)
        sys::fail_with(errno, "copy", name);
}

}  // namespace

tree_copy::tree_copy(copy_order order)
    : order_{std::move(order)},
      source_{sys::open(sys::working_directory, order_.from, O_RDONLY | O_DIRECTORY)},
      target_{sys::open(sys::working_directory, order_.to, O_RDONLY | O_DIRECTORY)} {
    begin_level({}, order_.merges ? target::was_there : target::is_new);
}

bool tree_copy::is_wanted(const sys::file_status& status) const noexcept {
    return status.st_uid == order_.old_owner.value_or(status.st_uid);
}

void tree_copy::finish(sys::fd_view from, sys::fd_view to, const sys::file_status& original) const {
    // The owner goes first, because changing it clears the setuid bits and the capabilities.
    sys::check(::fchown(to.raw, order_.new_owner.value_or(original.st_uid),
                        order_.new_owner.value_or(original.st_gid)),
               "set the owner of a copy in", order_.to);
    // An image may have attributes that the homes' file system cannot hold.
    if (!copy_attributes(from, to,
                         order_.new_owner ? attributes_for::new_owner : attributes_for::exact_copy) &&
        (!order_.new_owner || (errno != EOPNOTSUPP && errno != E2BIG && errno != ERANGE)))
        sys::fail_with(errno, "set the attributes of a copy in", order_.to);
    sys::check(::fchmod(to.raw, original.st_mode & 07777), "set the mode of a copy in", order_.to);
    set_times(to, original);
}

void tree_copy::set_times(sys::fd_view file, const sys::file_status& original) const {
    const timespec times[] = {original.st_atim, original.st_mtim};
    sys::check(::futimens(file.raw, times), "set the times of a copy in", order_.to);
}

// In a layer, a name that was left out would show what lies below.
void tree_copy::look_again(const std::string& name) {
    allow_for_change(name);
    if (!order_.new_owner) levels_.back().waiting.push_back({name, true});
}

void tree_copy::enter(const std::string& name, target kind) {
    if (!source_.descend(name)) return look_again(name);
    if (kind == target::is_new)
        sys::check(::mkdirat(target_.here().raw, name.c_str(), S_IRWXU), "copy", name);
    if (!target_.descend(name)) sys::fail_with(errno, "copy", name);
    begin_level(name, kind);
}

void tree_copy::begin_level(const std::string& name, target kind) {
    levels_.push_back({name, kind, sys::status_of(kind == target::is_new ? source_.here() : target_.here()),
                       sys::read_all_entries(source_.here())});
}

void tree_copy::leave() {
    level done = std::move(levels_.back());
    levels_.pop_back();
    if (levels_.empty() && order_.new_owner) done.status.st_mode = S_IRWXU;  // The top keeps others out.
    if (done.kind == target::is_new) {
        finish(source_.here(), target_.here(), done.status);
    } else {
        set_times(target_.here(), done.status);
    }
    if (levels_.empty()) return;
    source_.ascend();
    target_.ascend();
}

bool tree_copy::link_to_earlier_copy(const std::string& name, const sys::file_status& status) {
    if (status.st_nlink < 2) return false;
    const auto [earlier, is_first] = first_copies_.try_emplace(sys::file_id::of(status));
    if (!is_first)
        return ::linkat(AT_FDCWD, earlier->second.c_str(), target_.here().raw, name.c_str(), 0) == 0;
    std::string path = order_.to;
    for (auto above = levels_.begin(); above != levels_.end() && path.size() < PATH_MAX; ++above)
        path = sys::join_path(path, above->name);
    earlier->second = sys::join_path(path, name);
    return false;
}

void tree_copy::begin_file(const std::string& name) {
    sys::unique_fd from = sys::try_open(source_.here(), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!from) return look_again(name);
    const sys::file_status status = sys::status_of(from);
    if (!S_ISREG(status.st_mode) || !is_wanted(status) || link_to_earlier_copy(name, status)) return;
    sys::unique_fd to = sys::try_open(target_.here(), name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (!to && errno == EEXIST) return;  // A name that was replaced meanwhile can be read twice.
    sys::check(to.raw(), "copy", name);
    file_ = open_file{std::move(from), std::move(to), status};
}

std::uint64_t tree_copy::continue_file() {
    open_file& file = *file_;
    const std::uint64_t size = file.status.st_size;
    const bool has_holes = file.status.st_blocks * 512 < file.status.st_size;
    std::uint64_t end = size;
    if (has_holes) {
        const off_t data = ::lseek(file.from.raw(), static_cast<off_t>(file.position), SEEK_DATA);
        file.position = data >= 0        ? std::min<std::uint64_t>(data, size)
                        : errno == ENXIO ? size
                                         : file.position;
        end = std::min<std::uint64_t>(::lseek(file.from.raw(), static_cast<off_t>(file.position), SEEK_HOLE),
                                      size);
    }
    const std::uint64_t wanted = std::min(end - file.position, bytes_per_step);
    const std::uint64_t copied = sys::copy_range(file.from, file.to, file.position, wanted, order_.to);
    file.position += copied;
    if (file.position == size || copied < wanted) {
        if (has_holes) sys::check(::ftruncate(file.to.raw(), file.status.st_size), "write", order_.to);
        finish(file.from, file.to, file.status);
        sys::check(::close(file.to.release()), "write", order_.to);
        file_.reset();
    }
    return copied;
}

void tree_copy::copy_node(const std::string& name, const sys::file_status& status) {
    const int directory = target_.here().raw;
    if (S_ISLNK(status.st_mode)) {
        auto link = sys::link_target(source_.here(), name);
        if (!link) return;
        if (sys::is_within(*link, order_.old_name)) link->replace(0, order_.old_name.size(), order_.new_name);
        sys::check(::symlinkat(link->c_str(), directory, name.c_str()), "copy", name);
    } else {
        sys::check(::mknodat(directory, name.c_str(), status.st_mode & S_IFMT, status.st_rdev), "copy", name);
    }
    sys::check(::fchownat(directory, name.c_str(), order_.new_owner.value_or(status.st_uid),
                          order_.new_owner.value_or(status.st_gid), AT_SYMLINK_NOFOLLOW),
               "copy", name);
    if (!S_ISLNK(status.st_mode))
        sys::check(::fchmodat(directory, name.c_str(), status.st_mode & 07777, 0), "copy", name);
    const timespec times[] = {status.st_atim, status.st_mtim};
    sys::check(::utimensat(directory, name.c_str(), times, AT_SYMLINK_NOFOLLOW), "copy", name);
}

void tree_copy::copy_entry(const std::string& name) {
    const auto status = sys::status_at(source_.here(), name);
    if (!status) return allow_for_change(name);
    if (!is_wanted(*status)) return;
    // A new file finds out by itself whether its name is taken.
    if ((order_.merges || !S_ISREG(status->st_mode)) && sys::status_at(target_.here(), name)) {
        if (order_.merges && order_.merges(source_.here(), target_.here(), name))
            enter(name, target::was_there);
        return;
    }
    if (S_ISREG(status->st_mode)) return begin_file(name);
    if (S_ISDIR(status->st_mode)) return enter(name, target::is_new);
    if (S_ISLNK(status->st_mode) || S_ISFIFO(status->st_mode) || !order_.new_owner) copy_node(name, *status);
}

bool tree_copy::step() {
    for (std::uint64_t work = 0; work < bytes_per_step && !levels_.empty(); work += bytes_per_entry) {
        if (file_) {
            work += continue_file();
            continue;
        }
        std::vector<sys::directory_entry>& waiting = levels_.back().waiting;

        if (waiting.empty()) {
            leave();
            continue;
        }
        const std::string name = std::move(waiting.back().name);
        waiting.pop_back();
        copy_entry(name);
    }
    return !levels_.empty();
}

}  // namespace sbx::files

#include "sbx/images/overlay.hpp"

#include "sbx/sys/failure.hpp"

#include <sys/xattr.h>

namespace sbx::images::overlay {
namespace {

constexpr const char* opaque_attribute = "trusted.overlay.opaque";

// In a directory that has no namesake below, the kernel lists whiteouts as files, unless it has an origin.
void expect_whiteouts(sys::fd_view directory) {
    if (::fsetxattr(directory.raw, "trusted.overlay.origin", "", 0, XATTR_CREATE) < 0 && errno != EEXIST)
        sys::fail_with(errno, "mark a directory of a layer");
}

sys::unique_fd directory_if_any(sys::fd_view parent, const std::string& name) {
    sys::unique_fd found = sys::try_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!found && errno != ENOTDIR && errno != ELOOP) sys::fail_with(errno, "open", name);
    return found;
}

}  // namespace

bool is_whiteout(const sys::file_status& status) noexcept {
    return S_ISCHR(status.st_mode) && status.st_rdev == 0;
}

void make_whiteout(sys::fd_view directory, const std::string& name) {
    sys::check(::mknodat(directory.raw, name.c_str(), S_IFCHR, 0), "record the deletion of", name);
    expect_whiteouts(directory);
}

bool is_opaque(sys::fd_view directory) {
    char value = 0;
    if (::fgetxattr(directory.raw, opaque_attribute, &value, 1) < 0 && errno != ENODATA)
        sys::fail_with(errno, "read the marks on a directory of a layer");
    return value == 'y';
}

void make_opaque(sys::fd_view directory) {
    sys::check(::fsetxattr(directory.raw, opaque_attribute, "y", 1, 0), "mark a directory of a layer");
}

bool merge_from_below(sys::fd_view lower, sys::fd_view upper, const std::string& name) {
    const sys::unique_fd above = directory_if_any(upper, name);
    if (!above || is_opaque(above)) return false;
    const sys::unique_fd below = directory_if_any(lower, name);
    if (!below || is_opaque(below)) make_opaque(above);
    expect_whiteouts(above);
    return static_cast<bool>(below);
}

}  // namespace sbx::images::overlay

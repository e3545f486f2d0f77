#include "sbx/files/attributes.hpp"

#include "sbx/text/strings.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <cerrno>

namespace sbx::files {
namespace {

bool is_kept(std::string_view name, attributes_for purpose) {
    switch (purpose) {
        // These vouch for the old content.
        case attributes_for::new_content:
            return name != "security.capability" && name != "security.ima" && name != "security.evm";
        case attributes_for::new_owner:
            return name.starts_with("user.") || name.starts_with("system.posix_acl_");
        case attributes_for::exact_copy: return true;
    }
    std::unreachable();
}

}  // namespace

bool copy_attributes(sys::fd_view from, sys::fd_view to, attributes_for purpose) {
    // A new file has inherited its directory's default access list.
    ::fremovexattr(to.raw, "system.posix_acl_access");
    const std::string source = sys::proc_path(from);
    if (::listxattr(source.c_str(), nullptr, 0) <= 0) return true;  // Also where there is no such thing.

    std::string names(XATTR_LIST_MAX, '\0');
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t listed = ::listxattr(source.c_str(), names.data(), names.size());
    if (listed < 0) return false;
    names.resize(listed);
    for (std::string_view rest = names; !rest.empty();) {
        const std::string name{text::take_until(rest, '\0')};
        if (!is_kept(name, purpose)) continue;
        const ssize_t size = ::getxattr(source.c_str(), name.c_str(), value.data(), value.size());
        if (size < 0 && errno == ENODATA) continue;
        if (size < 0 || ::fsetxattr(to.raw, name.c_str(), value.data(), size, 0) < 0) return false;
    }
    return true;
}

}  // namespace sbx::files

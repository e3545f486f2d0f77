#include "sbx/files/unpack_target.hpp"

#include "sbx/files/location.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"

#include <ranges>

namespace sbx::files {

unpack_target::unpack_target(const path& where) : where_{where} {
    const sys::acting_as owner{where.under().owner};
    const location found = locate(where, last_link::follow, parents::make);
    if (const auto status = sys::status_at(found.directory, found.name)) {
        earlier_mode_ = status->st_mode;
    } else {
        make_directory(where);
    }
    require_writable(where, found.real_path);
    directory_ = sys::own(sys::try_open(found.directory, found.name, O_PATH | O_DIRECTORY | O_NOFOLLOW),
                          "use the directory", where.shown());
}

// The archive chose the name, and may have made links, so none is followed.
void unpack_target::narrow(const widened_directory& member) const {
    sys::unique_fd here = sys::duplicate(directory_);
    for (const std::string& name : split_path(member.name)) {
        if (name == "..") return;
        here = sys::try_open(here, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
        if (!here) return;
    }
    // Another owner's directory keeps its mode.
    if (::chmod(sys::proc_path(here).c_str(), sys::status_of(here).st_mode & 07777 & ~member.added) < 0 &&
        errno != EPERM)
        sys::fail_with(errno, "set the mode of", member.name);
}

void unpack_target::restore_modes(std::span<const widened_directory> widened) const {
    const sys::acting_as owner{where_.under().owner};
    // Children first: their parent may come to forbid the way to them.
    for (const widened_directory& member : widened | std::views::reverse) narrow(member);
    if (!earlier_mode_ || sys::status_of(directory_).st_mode == *earlier_mode_) return;
    sys::check(::chmod(sys::proc_path(directory_).c_str(), *earlier_mode_ & 07777), "set the mode of",
               where_.shown());
}

}  // namespace sbx::files

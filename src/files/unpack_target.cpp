#include "sbx/files/unpack_target.hpp"

#include "sbx/files/location.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"

#include <algorithm>
#include <map>
#include <ranges>

namespace sbx::files {
namespace {

std::optional<location> find_member(const root& inside, const std::string& name) try {
    if (std::ranges::contains(split_path(name), "..")) return std::nullopt;  // tar refuses these.
    return locate({inside, "/" + name}, last_link::keep);
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::exhausted) throw;
    return std::nullopt;
}

void narrow(const location& member, mode_t added) {
    const sys::unique_fd here =
        sys::try_open(member.directory, member.name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    // Another owner's directory keeps its mode.
    if (here && ::chmod(sys::proc_path(here).c_str(), sys::status_of(here).st_mode & 07777 & ~added) < 0 &&
        errno != EPERM)
        sys::fail_with(errno, "set the mode of", member.real_path.substr(1));
}

}  // namespace

unpack_target::unpack_target(const path& where) : where_{where} {
    const sys::acting_as user{where.under().user};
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

void unpack_target::restore_modes(std::span<const widened_directory> widened) const {
    const sys::acting_as user{where_.under().user};
    // The archive chose the names, and may have made links. As in a chroot, none leads out of the directory.
    const root inside{.kind = boundary::view,
                      .view_top = std::make_shared<const sys::unique_fd>(sys::duplicate(directory_))};
    std::map<std::string, mode_t> last_added;
    for (const widened_directory& member : widened) {
        if (const auto found = find_member(inside, member.name)) last_added[found->real_path] = member.added;
    }
    // Children first: their parent may come to forbid the way to them.
    for (const auto& [real_path, added] : last_added | std::views::reverse) {
        if (const auto found = added != 0 ? find_member(inside, real_path) : std::nullopt)
            narrow(*found, added);
    }
    if (!earlier_mode_ || sys::status_of(directory_).st_mode == *earlier_mode_) return;
    sys::check(::chmod(sys::proc_path(directory_).c_str(), *earlier_mode_ & 07777), "set the mode of",
               where_.shown());
}

}  // namespace sbx::files

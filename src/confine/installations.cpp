#include "sbx/confine/installations.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::confine {
namespace {

bool exists(const std::string& path) {
    return sys::status_at(sys::working_directory, path).has_value();
}

// `/app/.venv/bin` needs `/app/.venv`; `~/bin` must not bring the whole home with it.
std::string installation_of(const std::string& directory, std::string_view home) {
    const std::string parent = sys::parent_of(directory);
    const bool holds_programs =
        directory.ends_with("/bin") || directory.ends_with("/sbin") || directory.ends_with("/shims");
    const bool is_prefix =
        exists(parent + "/lib") || exists(parent + "/libexec") || exists(parent + "/pyvenv.cfg");
    return holds_programs && is_prefix && parent != "/" && !sys::is_within(home, parent) ? parent : directory;
}

}  // namespace

std::vector<std::string> installations_on(std::string_view search_path, std::string_view home) {
    std::vector<std::string> found;
    for (const std::string& entry : text::split_list(search_path, ':')) {
        const auto directory = entry.starts_with('/') ? sys::canonical_path(entry) : std::nullopt;
        if (!directory || *directory == "/") continue;
        found.push_back(installation_of(*directory, home));
        // A virtualenv's interpreter is a link into another installation.
        if (const auto python = sys::canonical_path(*directory + "/python3")) {
            found.push_back(installation_of(sys::parent_of(*python), home));
        }
    }
    return found;
}

}  // namespace sbx::confine

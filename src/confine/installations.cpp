#include "sbx/confine/installations.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::confine {
namespace {

// The parts beside a `bin` or `shims` that hold code, by a file that shows the kind of installation.
struct layout {
    std::string_view marker;
    std::string_view parts;
};

constexpr std::string_view libraries = "lib,lib64,libexec,include";
constexpr layout layouts[] = {
    {"pyvenv.cfg", "pyvenv.cfg,share"},
    // Not `conda-meta` or `etc/conda`, where an environment keeps its variables.
    {"conda-meta", "sbin,share,ssl,etc/fonts,x86_64-conda-linux-gnu,aarch64-conda-linux-gnu"},
    {"shims", "bin,version,versions,installs,plugins,pyenv.d,rbenv.d"},  // pyenv and its like.
};

mode_t mode_of(const std::string& path) {
    return sys::status_at(sys::working_directory, path).value_or(sys::file_status{}).st_mode;
}

bool is_readable(const std::string& path) {
    return ::access(path.c_str(), R_OK) == 0;
}

void add_parts(std::vector<std::string>& found, const std::string& prefix, std::string_view parts) {
    for (const std::string& part : text::split_list(parts, ',')) {
        const std::string path = sys::join_path(prefix, part);
        if (sys::canonical_path(path) == path) found.push_back(path);  // A link could lead anywhere.
    }
}

// Any other directory, such as `/app`, holds more than programs.
void add_programs_only(std::vector<std::string>& found, const std::string& directory) {
    if (!is_readable(directory)) return;
    for (const std::string& name : sys::names_in(directory)) {
        const std::string path = sys::join_path(directory, name);
        const mode_t mode = mode_of(path);
        if (!name.starts_with('.') && S_ISREG(mode) && (mode & S_IXUSR) != 0) found.push_back(path);
    }
}

void add_installation(std::vector<std::string>& found, const std::string& path, std::string_view home) {
    const auto directory = path.starts_with('/') ? sys::canonical_path(path) : std::nullopt;
    if (!directory || !S_ISDIR(mode_of(*directory))) return;
    if (!directory->ends_with("/bin") && !directory->ends_with("/sbin") && !directory->ends_with("/shims"))
        return add_programs_only(found, *directory);
    found.push_back(*directory);
    const std::string prefix = sys::parent_of(*directory);
    bool is_installation = !sys::is_within(home, prefix);  // `~/bin` says nothing about `~/lib`.
    for (const layout& known : layouts) {
        if (mode_of(sys::join_path(prefix, known.marker)) == 0) continue;
        is_installation = true;
        add_parts(found, prefix, known.parts);
    }
    if (is_installation) add_parts(found, prefix, libraries);
}

// Where the interpreter is that a virtualenv was made from, whether it holds a link or a copy.
std::string base_of_virtualenv(const std::string& directory) {
    const std::string path = directory + "/../pyvenv.cfg";
    if (!is_readable(path)) return "";
    for (const std::string& line : text::split_list(sys::read_file(path, 64 << 10), '\n')) {
        std::string_view value = line;
        if (text::trim(text::take_until(value, '=')) == "home") return std::string{text::trim(value)};
    }
    return "";
}

}  // namespace

std::vector<std::string> installations_on(std::string_view search_path, std::string_view home) {
    std::vector<std::string> found;
    for (const std::string& entry : text::split_list(search_path, ':')) {
        if (!entry.starts_with('/')) continue;
        add_installation(found, entry, home);
        for (const std::string& directory : {entry, base_of_virtualenv(entry)}) {
            const auto python = sys::canonical_path(directory + "/python3");
            if (python) add_installation(found, sys::parent_of(*python), home);
        }
    }
    return found;
}

}  // namespace sbx::confine

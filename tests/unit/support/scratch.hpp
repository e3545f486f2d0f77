#pragma once

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace sbx::test {

// A temporary directory. Names are relative to it, and their parents are made as needed.
class scratch {
public:
    scratch() : top_{std::filesystem::canonical(std::filesystem::temp_directory_path()) / "sbx-test-XXXXXX"} {
        if (::mkdtemp(top_.data()) == nullptr) sys::fail_with(errno, "make", top_);
    }
    scratch(const scratch&) = delete;
    scratch& operator=(const scratch&) = delete;
    ~scratch() {
        std::error_code ignored;
        std::filesystem::remove_all(top_, ignored);
    }

    std::string operator/(std::string_view name) const { return sys::join_path(top_, name); }

    std::string directory(std::string_view name) const {
        std::filesystem::create_directories(*this / name);
        return *this / name;
    }

    void file(std::string_view name, std::string_view content = "") const {
        const sys::unique_fd made =
            sys::open(sys::working_directory, with_parents(name), O_WRONLY | O_CREAT | O_TRUNC, 0644);
        sys::write_at(made, content, 0, name);
    }

    void link(std::string_view name, const std::string& target) const {
        std::filesystem::create_symlink(target, with_parents(name));
    }

    std::string read(std::string_view name) const { return sys::read_file(*this / name, 64 << 20); }

    sys::file_status status(std::string_view name) const {
        return sys::status_at(sys::working_directory, *this / name).value();
    }

    // Every path below a directory, relative to it. No link is followed.
    std::set<std::string> below(std::string_view name) const {
        const std::string start = *this / name;
        std::set<std::string> found;
        for (const auto& entry : std::filesystem::recursive_directory_iterator{start})
            found.insert(entry.path().string().substr(start.size() + 1));
        return found;
    }

private:
    std::string with_parents(std::string_view name) const {
        std::filesystem::create_directories(sys::parent_of(*this / name));
        return *this / name;
    }

    std::string top_;
};

}  // namespace sbx::test

#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

// For a whole write that cannot be a rename.
namespace sbx::files {

// While it lives, no other thread has a turn at the same file. The kernel's locks would not do: a sandbox
// could hold one for good.
class turn_to_write {
public:
    // A file, or a directory and a name in it.
    explicit turn_to_write(sys::fd_view file, std::string name = {});
    turn_to_write(const turn_to_write&) = delete;
    turn_to_write& operator=(const turn_to_write&) = delete;
    ~turn_to_write();

private:
    std::pair<sys::file_id, std::string> key_;
};

// Gives `file` the first `size` bytes of `content`. A full disk is found while the old content is still
// whole.
void copy_in_place(sys::fd_view content, std::uint64_t size, sys::fd_view file, std::string_view name);

}  // namespace sbx::files

#pragma once

#include "sbx/files/root.hpp"
#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <expected>
#include <optional>
#include <string>

namespace sbx::files {

// Gives errno for a missing file, which is too common an answer to throw.
std::expected<sys::file_status, int> describe(const path& where);

// What the API reports for a name whose own status is known: with no boundary, a link to a file
// takes that file's size, because clients read exactly that many bytes.
sys::file_status with_readable_size(const root& under, sys::fd_view directory, const std::string& name,
                                    sys::file_status own);

// A short range is read at once; a long one is left in the file, for sendfile.
struct content {
    std::string bytes;
    sys::unique_fd file;
    std::uint64_t length = 0;
    std::uint64_t file_size = 0;
};

content read(const path& where, std::uint64_t offset, std::optional<std::uint64_t> length,
             std::size_t short_bytes);

// The caller acts as the root's owner. The result has been checked to be the owner's.
sys::unique_fd open(const path& where, int flags);

// Each returns the directory's path with no link left in it, where there is a boundary.
std::string make_directory(const path& where);
std::string require_directory(const path& where);

// Nothing if there is no such file yet; its parents are made.
std::optional<mode_t> mode_of(const path& where);

// Unpacking an archive gives the directory the mode of its `./`, which could open a home, or close /tmp.
void restore_mode(const path& where, std::optional<mode_t> earlier);

void move(const path& from, const path& to);

}  // namespace sbx::files

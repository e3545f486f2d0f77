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

// What the API reports for a name whose own status is known: where links are followed, one to a file takes
// that file's size, because clients read exactly that many bytes. `below` is the way from `where` to it.
sys::file_status with_readable_size(const path& where, std::string_view below, sys::file_status own);

// A short range is read at once; a long one is left in the file, for sendfile.
struct content {
    std::string bytes;
    sys::unique_fd file;
    std::uint64_t length = 0;
    std::uint64_t file_size = 0;
};

content read(const path& where, std::uint64_t offset, std::optional<std::uint64_t> length,
             std::size_t short_bytes);

struct opened {
    sys::unique_fd file;
    std::string real_path;  // As in `location`.
};

// The caller acts as the root's user. In a home, the result has been checked to be the owner's.
opened open(const path& where, int flags);

// Each returns the directory's path with no link left in it, where there is a boundary.
std::string make_directory(const path& where);
std::string require_directory(const path& where);

enum class move_outcome : std::uint8_t { done, needs_copy, no_rename };

// Renames. That cannot cross a mount, nor move a directory of an overlay's lower layer.
// With `no_rename` nothing has moved either, and the volume could not rename a copy into place.
[[nodiscard]] move_outcome move(const path& from, const path& to);

}  // namespace sbx::files

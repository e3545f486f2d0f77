#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>

namespace sbx::files {

enum class attributes_for : std::uint8_t {
    new_content,  // Those that a write in place would leave.
    new_owner,    // Those that any owner can set: `user.*` and access lists.
    exact_copy,
};

// Copies extended attributes; `from` may be an O_PATH descriptor. Returns false, with errno set, if one that
// should be kept could not be.
bool copy_attributes(sys::fd_view from, sys::fd_view to, attributes_for purpose);

}  // namespace sbx::files

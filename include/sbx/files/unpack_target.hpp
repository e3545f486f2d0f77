#pragma once

#include "sbx/files/root.hpp"
#include "sbx/files/tar_filter.hpp"

#include <optional>
#include <span>

namespace sbx::files {

// The directory in which tar unpacks an archive.
class unpack_target {
public:
    // Makes it, if need be.
    explicit unpack_target(const path& where);

    // Takes back what the filter added. If the directory was there before, it also gets its own mode again:
    // that of the archive's `./` could open a home, or close /tmp.
    void restore_modes(std::span<const widened_directory> widened) const;

private:
    const path& where_;
    sys::unique_fd directory_;
    std::optional<mode_t> earlier_mode_;
};

}  // namespace sbx::files

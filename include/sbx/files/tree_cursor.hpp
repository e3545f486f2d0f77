#pragma once

#include "sbx/sys/fd.hpp"

#include <string>
#include <vector>

namespace sbx::files {

// A position in a directory tree of any depth, held with a bounded number of descriptors. It follows
// no link, and never climbs to a directory other than the one that it came down from.
class tree_cursor {
public:
    explicit tree_cursor(sys::unique_fd top) : here_{std::move(top)} {}

    sys::fd_view here() const noexcept { return here_; }

    // On failure it stays where it is, and errno is set.
    bool descend(const std::string& name);
    void ascend();

private:
    struct parent {
        sys::unique_fd open;  // Only near the top.
        sys::file_id id;      // Only further down.
    };

    sys::unique_fd here_;
    std::vector<parent> parents_;
};

}  // namespace sbx::files

#pragma once

#include "sbx/sys/fd.hpp"

#include <string>
#include <vector>

namespace sbx::files {

// Removing or replacing a file takes its name away at once, but freeing its blocks can wait on the disk.
// The kernel does that at the last close, so whoever destroys this pays for it, instead of the client.
class freed_later {
public:
    freed_later() = default;
    freed_later(const freed_later&) = delete;
    freed_later& operator=(const freed_later&) = delete;
    ~freed_later();

    bool empty() const noexcept { return held_.empty(); }

    // For something small that is about to lose its name. Holds it only where that cannot be noticed.
    void hold(sys::fd_view parent, const std::string& name);

    // As `rmdir`: false with errno on failure.
    bool remove_directory(sys::fd_view parent, const std::string& name);

private:
    std::vector<sys::unique_fd> held_;
};

}  // namespace sbx::files

#pragma once

#include "sbx/sys/fd.hpp"

#include <string>
#include <vector>

namespace sbx::files {

// Removing a directory takes its name away at once, but freeing its block can wait on the disk. The
// kernel does that at the last close, so whoever destroys this pays for it, instead of the client.
class emptied_directories {
public:
    emptied_directories() = default;
    emptied_directories(const emptied_directories&) = delete;
    emptied_directories& operator=(const emptied_directories&) = delete;
    ~emptied_directories();

    // As `rmdir`: false with errno on failure. Works with no descriptor to spare.
    bool remove(sys::fd_view parent, const std::string& name);

private:
    std::vector<sys::unique_fd> held_;
};

}  // namespace sbx::files

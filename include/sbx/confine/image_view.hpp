#pragma once

#include "sbx/confine/user_namespace.hpp"

#include <string>
#include <vector>

namespace sbx::confine {

// An image as the root of the calling process, with /proc, /sys, /dev and a name as a container has them.
class image_view {
public:
    // After `begin_view`. Afterwards the caller has no way back to the host's files.
    image_view(const policy& wanted, const user_namespace& users);

    // Whether commands have left something in the view that is in none of its layers.
    bool holds_data_in_memory() const noexcept;

private:
    struct own_file {
        std::string name;  // In /etc.
        std::string content;
        sys::unique_fd file;
    };

    void mount_own_files(sys::fd_view etc);

    std::vector<own_file> files_;
};

}  // namespace sbx::confine

#pragma once

#include "sbx/files/tree_cursor.hpp"

#include <cstdint>
#include <set>

namespace sbx::images {

// Walks a layer that nothing else is changing, a slice at a time, and adds up the sizes of its files. It
// follows no link.
class layer_scan {
public:
    enum class origin : std::uint8_t {
        sandbox,
        archive,  // Its `.wh.` names become overlayfs's own marks, and its devices go.
    };

    layer_scan(const std::string& path, origin from);

    // Returns whether there is more to do.
    bool step();

    std::uint64_t size() const noexcept { return size_; }

private:
    std::size_t read_directory();
    void apply_deletion(const std::string& name) const;

    origin origin_;
    files::tree_cursor cursor_;
    std::vector<std::vector<std::string>> waiting_;  // Subdirectories, for each level.
    std::set<ino_t> counted_;                        // Of the files that have several names.
    std::uint64_t size_ = 0;
};

}  // namespace sbx::images

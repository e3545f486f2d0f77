#pragma once

#include "sbx/files/tree_cursor.hpp"

#include <cstdint>
#include <optional>
#include <set>
#include <unordered_map>

namespace sbx::images {

// tar sets a directory's time when it first leaves it, and a later member can change that again. Its option
// to wait takes time in the square of their number.
class directory_times {
public:
    void note(const std::string& name, time_t modified);

    // `path` has a slash after each name.
    std::optional<time_t> of(const std::string& path) const;

private:
    std::unordered_map<std::size_t, time_t> by_hash_;
};

// Walks a layer that nothing else is changing, a slice at a time, and adds up the sizes of its files. It
// follows no link.
class layer_scan {
public:
    // `unpacked` is given for a layer that tar has just written. Its `.wh.` names then become overlayfs's own
    // marks, and its devices go.
    layer_scan(const std::string& path, const directory_times* unpacked);

    // Returns whether there is more to do.
    bool step();

    std::uint64_t size() const noexcept { return size_; }

private:
    struct level {
        std::vector<std::string> subdirectories;
        std::size_t path_size;
    };

    std::size_t read_directory();
    void apply_deletion(const std::string& name) const;

    const directory_times* unpacked_;
    files::tree_cursor cursor_;
    std::vector<level> levels_;
    std::string path_;
    std::set<ino_t> counted_;  // Of the files that have several names.
    std::uint64_t size_ = 0;
};

}  // namespace sbx::images

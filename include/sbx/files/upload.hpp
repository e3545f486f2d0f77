#pragma once

#include "sbx/files/location.hpp"
#include "sbx/files/root.hpp"

#include <cstdint>
#include <optional>
#include <string>

namespace sbx::files {

struct write_options {
    std::optional<mode_t> mode;
    parents missing = parents::make;
    std::optional<std::uint64_t> offset;  // With one, the write goes in place. Without, it is all or nothing.
    std::optional<std::uint64_t> truncate_to;
};

// One write to one file. The caller puts the body into `sink`, then commits. An upload that is
// dropped instead leaves the old file whole, and nothing else behind.
class upload {
public:
    upload(path where, write_options options);
    upload(const upload&) = delete;
    upload& operator=(const upload&) = delete;
    ~upload();

    sys::fd_view sink() const noexcept { return sink_; }
    std::uint64_t offset() const noexcept { return options_.offset.value_or(0); }
    std::uint64_t max_bytes() const noexcept;

    void commit(std::uint64_t body_bytes);

private:
    enum class method : std::uint8_t {
        direct,
        rename,
        copy_in_place,  // The inode must stay.
        overwrite,      // As the shell's `>` does, which is all that an object store's mount can do.
        kernel_file,
    };

    void open_sink();
    sys::unique_fd open_target(int flags);
    void stage();
    void set_mode(sys::fd_view file) const;
    void require_permission(const sys::file_status& old) const;
    method take_over_metadata(const sys::file_status& old);
    method try_rename();
    void overwrite(std::uint64_t size);

    path where_;
    write_options options_;
    location target_;
    std::optional<sys::file_status> existing_;
    method method_ = method::direct;
    bool staged_in_memory_ = false;
    sys::unique_fd sink_;
    std::string staged_name_;  // Empty while the staged file has no name.
};

// The same, for a body that is already at hand.
void write(const path& where, const write_options& options, std::string_view bytes);

}  // namespace sbx::files

#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace sbx::sys {

// Borrowed: never closes.
struct fd_view {
    int raw;
};

inline constexpr fd_view working_directory{AT_FDCWD};

class unique_fd {
public:
    unique_fd() noexcept = default;
    explicit unique_fd(int raw) noexcept : raw_{raw} {}
    unique_fd(unique_fd&& other) noexcept : raw_{other.release()} {}
    unique_fd& operator=(unique_fd other) noexcept {
        std::swap(raw_, other.raw_);
        return *this;
    }
    ~unique_fd();

    explicit operator bool() const noexcept { return raw_ >= 0; }
    operator fd_view() const noexcept { return {raw_}; }
    int raw() const noexcept { return raw_; }
    int release() noexcept { return std::exchange(raw_, -1); }

private:
    int raw_ = -1;
};

using file_status = struct ::stat;

// Since 1970.
using file_time = std::chrono::nanoseconds;
file_time change_time_of(const file_status& status) noexcept;

// No file that changes from now on gets an earlier time. The system clock can be a tick ahead of this one.
file_time file_clock_now() noexcept;

// Type, mode, owner and group.
inline bool have_same_rights(const file_status& one, const file_status& other) noexcept {
    return one.st_mode == other.st_mode && one.st_uid == other.st_uid && one.st_gid == other.st_gid;
}

// Names a file for as long as it exists.
struct file_id {
    dev_t device = 0;
    ino_t inode = 0;

    static file_id of(const file_status& status) noexcept { return {status.st_dev, status.st_ino}; }
    auto operator<=>(const file_id&) const = default;
};

// Takes over the result of a call that makes a descriptor, or throws as `check` does.
unique_fd own(long result, std::string_view operation, std::string_view operand = {});
unique_fd own(unique_fd tried, std::string_view operation, std::string_view operand = {});

// Every descriptor is close-on-exec. `try_open` gives an empty one on failure, and leaves errno set.
unique_fd try_open(fd_view directory, const std::string& name, int flags, mode_t mode = 0) noexcept;
unique_fd open(fd_view directory, const std::string& name, int flags, mode_t mode = 0);

// An O_PATH descriptor of a directory, by its absolute path. Refuses a symlink anywhere on the way, so nobody
// can have swapped one in.
unique_fd open_without_links(const std::string& path);

unique_fd duplicate(fd_view file);
file_status status_of(fd_view file);
void set_nonblocking(fd_view file);

// The name under which /proc shows a descriptor, for the calls that take only a path.
std::string proc_path(fd_view file);

struct pipe_ends {
    unique_fd read;
    unique_fd write;
};
pipe_ends make_pipe();

// For one that is busy. If the kernel refuses, that only costs speed.
inline constexpr std::size_t large_pipe_bytes = 1 << 20;
void enlarge_pipe(fd_view end) noexcept;

unique_fd make_memory_file(std::string_view content);

void write_at(fd_view file, std::string_view bytes, std::uint64_t offset, std::string_view name);

// Network and FUSE file systems may report a failed write only at a `close`. This closes a duplicate.
void flush(fd_view file, std::string_view name);

// Up to `limit` bytes; fewer only at the end of the file. Room for `expected` bytes is made at once.
std::string read_at(fd_view file, std::uint64_t offset, std::size_t limit, std::string_view name,
                    std::size_t expected = 0);
std::string read_file(const std::string& path, std::size_t limit);

}  // namespace sbx::sys

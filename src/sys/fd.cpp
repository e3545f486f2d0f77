#include "sbx/sys/fd.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

namespace sbx::sys {

unique_fd::~unique_fd() {
    if (raw_ < 0) return;
    const int pending = errno;  // Callers look at errno after temporaries have gone.
    ::close(raw_);
    errno = pending;
}

file_time change_time_of(const file_status& status) noexcept {
    return std::chrono::seconds{status.st_ctim.tv_sec} + file_time{status.st_ctim.tv_nsec};
}

file_time file_clock_now() noexcept {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return std::chrono::seconds{now.tv_sec} + file_time{now.tv_nsec};
}

unique_fd own(long result, std::string_view operation, std::string_view operand) {
    return unique_fd{static_cast<int>(check(result, operation, operand))};
}

unique_fd own(unique_fd tried, std::string_view operation, std::string_view operand) {
    return own(tried.release(), operation, operand);
}

unique_fd try_open(fd_view directory, const std::string& name, int flags, mode_t mode) noexcept {
    return unique_fd{::openat(directory.raw, name.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode)};
}

unique_fd open(fd_view directory, const std::string& name, int flags, mode_t mode) {
    return own(try_open(directory, name, flags, mode), "open", name);
}

unique_fd open_without_links(const std::string& path) {
    unique_fd here = open(working_directory, "/", O_PATH);
    for (std::string_view rest = path; !rest.empty();) {
        const std::string name{text::take_until(rest, '/')};
        if (!name.empty()) here = own(try_open(here, name, O_PATH | O_DIRECTORY | O_NOFOLLOW), "open", path);
    }
    return here;
}

unique_fd duplicate(fd_view file) {
    return own(::fcntl(file.raw, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor");
}

file_status status_of(fd_view file) {
    file_status status{};
    check(::fstat(file.raw, &status), "stat an open file");
    return status;
}

void set_nonblocking(fd_view file) {
    check(::fcntl(file.raw, F_SETFL, O_NONBLOCK), "set O_NONBLOCK");
}

std::string proc_path(fd_view file) {
    return fmt::format("/proc/self/fd/{}", file.raw);
}

pipe_ends make_pipe() {
    int ends[2];
    check(::pipe2(ends, O_CLOEXEC), "make a pipe");
    return {unique_fd{ends[0]}, unique_fd{ends[1]}};
}

void enlarge_pipe(fd_view end) noexcept {
    ::fcntl(end.raw, F_SETPIPE_SZ, int{large_pipe_bytes});
}

unique_fd make_memory_file(std::string_view content) {
    unique_fd file = own(::memfd_create("sbx", MFD_CLOEXEC), "make a memory file");
    write_at(file, content, 0, "a memory file");
    return file;
}

void write_at(fd_view file, std::string_view bytes, std::uint64_t offset, std::string_view name) {
    while (!bytes.empty()) {
        const ssize_t written =
            check(::pwrite(file.raw, bytes.data(), bytes.size(), static_cast<off_t>(offset)), "write", name);
        if (written == 0) fail_with(EIO, "write", name);
        bytes.remove_prefix(written);
        offset += written;
    }
}

void flush(fd_view file, std::string_view name) {
    check(::close(duplicate(file).release()), "write", name);
}

std::string read_at(fd_view file, std::uint64_t offset, std::size_t limit, std::string_view name,
                    std::size_t expected) {
    std::string bytes;
    while (bytes.size() < limit) {
        const std::size_t used = bytes.size();
        const std::size_t step = std::min(limit - used, std::max({used, expected, std::size_t{64} << 10}));
        ssize_t got = 0;
        bytes.resize_and_overwrite(used + step, [&](char* data, std::size_t) {
            got = ::pread(file.raw, data + used, step, static_cast<off_t>(offset + used));
            return used + std::max<ssize_t>(got, 0);
        });
        if (got < 0 && errno == EAGAIN) break;  // A kernel file that has no more to say for now.
        if (check(got, "read", name) == 0) break;
    }
    return bytes;
}

std::string read_file(const std::string& path, std::size_t limit) {
    return read_at(open(working_directory, path, O_RDONLY), 0, limit, path);
}

}  // namespace sbx::sys

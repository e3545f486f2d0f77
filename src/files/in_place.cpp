#include "sbx/files/in_place.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/sys/splice.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>

namespace sbx::files {
namespace {

struct turns {
    std::mutex mutex;
    std::condition_variable ended;
    std::set<std::pair<sys::file_id, std::string>> taken;
};

turns& all_turns() {
    static turns instance;
    return instance;
}

}  // namespace

turn_to_write::turn_to_write(sys::fd_view file, std::string name)
    : key_{sys::file_id::of(sys::status_of(file)), std::move(name)} {
    turns& all = all_turns();
    std::unique_lock lock{all.mutex};
    all.ended.wait(lock, [&] { return all.taken.insert(key_).second; });
}

turn_to_write::~turn_to_write() {
    turns& all = all_turns();
    const std::scoped_lock lock{all.mutex};
    all.taken.erase(key_);
    all.ended.notify_all();
}

void copy_in_place(sys::fd_view content, std::uint64_t size, sys::fd_view file, std::string_view name) {
    const turn_to_write turn{file};
    if (size > 0 && ::fallocate(file.raw, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) < 0 &&
        errno != EOPNOTSUPP) {
        sys::fail_with(errno, "write", name);
    }
    // Not every file system can reserve room, so the part that needs new room goes first.
    const std::uint64_t overlap = std::min<std::uint64_t>(sys::status_of(file).st_size, size);
    if (overlap < size) {
        try {
            sys::copy_range(content, file, overlap, size - overlap, name);
            sys::flush(file, name);
        } catch (const sys::failure&) {
            [[maybe_unused]] const int undone = ::ftruncate(file.raw, static_cast<off_t>(overlap));
            throw;
        }
    }
    sys::copy_range(content, file, 0, overlap, name);
    sys::check(::ftruncate(file.raw, static_cast<off_t>(size)), "truncate", name);
    sys::flush(file, name);
}

}  // namespace sbx::files

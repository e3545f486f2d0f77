#include "sbx/sandbox/uids.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/strings.hpp"

#include <thread>

namespace sbx::sandbox {

uid_allocator::uid_allocator(uid_range range)
    : range_{range},
      next_{range.first + static_cast<uid_t>(sys::random_number() % (range.last - range.first))} {
    const std::string shown = fmt::format("SBX_UID_RANGE {}-{}", range.first, range.last);
    const std::string path = sys::make_directories("/run", 0755) + "/sbx-server.lock";
    lock_ = sys::open(sys::working_directory, path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    // One byte of the file for each uid, so that ranges conflict exactly when they overlap.
    struct flock bytes{};
    bytes.l_type = F_WRLCK;
    bytes.l_start = range.first;
    bytes.l_len = off_t{range.last} - range.first + 1;
    if (::fcntl(lock_.raw(), F_OFD_SETLK, &bytes) < 0) {
        if (errno != EAGAIN && errno != EACCES) sys::fail_with(errno, "lock", path);
        sys::fail_invalid(shown + " overlaps the uid range of another server that is running");
    }
    // A server that has just crashed may have left one of its killers, which is about to end.
    for (int tries = 0; tries < 100 && sys::has_processes(range.killer()); ++tries)
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
    if (sys::has_account(range.killer()) || sys::has_processes(range.killer())) {
        sys::fail_invalid(shown +
                          " ends with a uid that an account or a process has; the last one must be free");
    }
}

std::optional<uid_t> uid_allocator::next_unused() {
    const std::scoped_lock lock{mutex_};
    if (used_.size() >= range_.last - range_.first) return std::nullopt;
    for (;;) {
        const uid_t uid = std::exchange(next_, next_ + 1 == range_.killer() ? range_.first : next_ + 1);
        if (used_.insert(uid).second) return uid;
    }
}

std::optional<uid_t> uid_allocator::take() {
    for (uid_t tried = range_.first; tried < range_.last; ++tried) {
        const auto uid = next_unused();
        if (!uid) break;
        try {
            if (!sys::has_processes(*uid) && !sys::has_account(*uid)) return uid;
        } catch (...) {
            give_back(*uid);
            throw;
        }
        give_back(*uid);
    }
    return std::nullopt;
}

void uid_allocator::give_back(uid_t uid) {
    const std::scoped_lock lock{mutex_};
    used_.erase(uid);
}

}  // namespace sbx::sandbox

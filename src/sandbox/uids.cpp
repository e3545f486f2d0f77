#include "sbx/sandbox/uids.hpp"

#include "sbx/confine/policy.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/strings.hpp"

#include <thread>

namespace sbx::sandbox {
namespace {

sys::unique_fd open_lock_file() {
    return sys::open(sys::working_directory, sys::make_directories("/run", 0755) + "/sbx-server.lock",
                     O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
}

// One byte of the file for each uid, so that ranges conflict exactly when they overlap.
bool set_lock(sys::fd_view file, short type, uid_t first, uid_t count) {
    struct flock bytes{};
    bytes.l_type = type;
    bytes.l_start = first;
    bytes.l_len = count;
    if (::fcntl(file.raw, F_OFD_SETLK, &bytes) == 0) return true;
    if (errno != EAGAIN && errno != EACCES) sys::fail_with(errno, "lock a range of uids");
    return false;
}

}  // namespace

uid_allocator::uid_allocator(uid_range range)
    : range_{range}, lock_{open_lock_file()},
      next_{range.first + static_cast<uid_t>(sys::random_number() % (range.last - range.first))} {
    const std::string shown = fmt::format("SBX_UID_RANGE {}-{}", range.first, range.last);
    if (!set_lock(lock_, F_WRLCK, range.first, range.last - range.first + 1))
        sys::fail_invalid(shown + " overlaps the uid range of another server that is running");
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

id_block_allocator::id_block_allocator(uid_range range)
    : first_{range.first}, count_{(range.last - range.first + 1) / confine::ids_per_sandbox},
      lock_{open_lock_file()}, next_{static_cast<uid_t>(sys::random_number() % count_)} {}

std::optional<uid_t> id_block_allocator::take() {
    const std::scoped_lock lock{mutex_};
    for (uid_t tried = 0; tried < count_; ++tried) {
        const uid_t first = first_ + (std::exchange(next_, (next_ + 1) % count_) * confine::ids_per_sandbox);
        if (used_.contains(first) || sys::is_claimed(first, confine::ids_per_sandbox) ||
            !set_lock(lock_, F_WRLCK, first, confine::ids_per_sandbox))
            continue;
        used_.insert(first);
        return first;
    }
    return std::nullopt;
}

void id_block_allocator::give_back(uid_t first) {
    const std::scoped_lock lock{mutex_};
    set_lock(lock_, F_UNLCK, first, confine::ids_per_sandbox);
    used_.erase(first);
}

}  // namespace sbx::sandbox

#include "sbx/keeper/marks.hpp"

#include "sbx/confine/seccomp.hpp"
#include "sbx/sys/random.hpp"

#include <sys/resource.h>

namespace sbx::keeper {
namespace {

constexpr mark prefix_bits = ~mark{0} << 32;

}  // namespace

mark_series::mark_series() : prefix_{((sys::random_number() >> 3) | (1ULL << 61)) & prefix_bits} {}

mark mark_series::mark_of(pid_t pid, const std::optional<sys::process_stat>& stat) const {
    // prlimit works where `hidepid` hides a process, and /proc where it is another uid's.
    rlimit locks{};
    if (::prlimit(pid, RLIMIT_LOCKS, nullptr, &locks) < 0)
        locks.rlim_max = sys::read_hard_lock_limit(pid).value_or(0);
    for (const mark found : {mark{locks.rlim_max}, stat ? stat->soft_rss_limit : 0}) {
        if ((found & prefix_bits) == prefix_) return found;
    }
    return 0;
}

void set_own_mark(mark id) noexcept {
    rlimit limit{id, id};
    if (confine::seccomp::set_lock_limit(limit) == 0) return;
    // gVisor refuses, and so does Linux under a lower limit. RLIMIT_RSS is unused too, but scripts set it.
    ::getrlimit(RLIMIT_RSS, &limit);
    limit.rlim_cur = id;
    ::setrlimit(RLIMIT_RSS, &limit);
}

}  // namespace sbx::keeper

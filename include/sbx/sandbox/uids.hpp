#pragma once

#include "sbx/sys/fd.hpp"

#include <mutex>
#include <optional>
#include <set>

namespace sbx::sandbox {

struct uid_range {
    uid_t first = 20000;
    uid_t last = 59999;  // systemd hands out the uids above.

    bool contains(uid_t uid) const noexcept { return uid >= first && uid <= last; }

    // Never given to a sandbox: the process that kills a sandbox's uid runs under it.
    uid_t killer() const noexcept { return last; }
};

// Hands out uids in rotation, so that each rests as long as possible. It starts at random, because the
// kernel counts the processes of a uid across containers. Safe on any thread.
class uid_allocator {
public:
    // Locks the range against other servers on this machine.
    explicit uid_allocator(uid_range range);

    // One that no sandbox, account or process has.
    std::optional<uid_t> take();

    void give_back(uid_t uid);

private:
    std::optional<uid_t> next_unused();

    uid_range range_;
    sys::unique_fd lock_;
    std::mutex mutex_;
    std::set<uid_t> used_;
    uid_t next_;
};

// systemd leaves these to nobody, and they lie above what /etc/subuid and Kubernetes hand out.
inline constexpr uid_range default_image_ids{1'879'048'192, 2'147'352'575};

// Hands out blocks of `confine::ids_per_sandbox` in the same way. Each is locked by itself, so servers can
// share a range.
class id_block_allocator {
public:
    explicit id_block_allocator(uid_range range);

    // The first id of a block that no account, sandbox or server has a part of.
    std::optional<uid_t> take();

    void give_back(uid_t first);

private:
    uid_t first_;
    uid_t count_;
    sys::unique_fd lock_;
    std::mutex mutex_;
    std::set<uid_t> used_;
    uid_t next_;
};

}  // namespace sbx::sandbox

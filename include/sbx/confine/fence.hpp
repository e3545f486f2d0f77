#pragma once

#include <sys/types.h>

#include <optional>

namespace sbx::confine {

// Proof that `kill(-1)` from this process reaches one sandbox and nothing else. No process can leave
// any of these fences, so the proof stays true.
class fence {
public:
    // The first process of a pid namespace that was made for the sandbox.
    static std::optional<fence> of_new_pid_namespace() noexcept;

    // After entering a Landlock domain that scopes signals. `outsider` is a live process of this uid
    // that could be signalled before.
    static std::optional<fence> of_signal_scope(pid_t outsider) noexcept;

    // Makes this process `uid`'s, for good. It keeps `killer` as its real and saved uid, so the
    // sandbox cannot signal it back; nothing else may run as `killer`.
    static std::optional<fence> of_uid(uid_t uid, uid_t killer) noexcept;

    void kill_everything_inside() const noexcept;

private:
    fence() noexcept;
    pid_t prover_;
};

}  // namespace sbx::confine

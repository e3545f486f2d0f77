#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/fd.hpp"
#include "sbx/sys/identity.hpp"

namespace sbx::confine {

// Gives a sandbox its own root. Only commands enter it, and it owns no other namespace, so that root has no
// say over mounts, devices, the network or the host name.
class user_namespace {
public:
    // The caller must see its own children in /proc.
    explicit user_namespace(const policy& wanted);

    sys::fd_view handle() const noexcept { return handle_; }

    // Takes the host's ids, and gives those that commands see.
    sys::identity inside(sys::identity who) const;

    // These two go together, and are safe in a vfork child. They return -1 with errno on failure.
    long enter() const noexcept;
    static long become(const sys::identity& inside) noexcept;

private:
    uid_t first_;
    sys::unique_fd handle_;
};

}  // namespace sbx::confine

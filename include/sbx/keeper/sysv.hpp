#pragma once

#include <sys/types.h>

// SysV shared memory, semaphores and queues. They outlive their makers, and PostgreSQL needs them,
// so they are allowed and removed before a uid is reused.
namespace sbx::keeper {

struct sysv_owner {
    uid_t uid = 0;
    time_t since = 0;  // What the uid had before this time is somebody else's.
};

// Takes some milliseconds for each 10,000 objects on the host.
bool has_sysv_objects(sysv_owner owner) noexcept;

// The caller's effective uid must be the owner's.
void remove_sysv_objects(sysv_owner owner) noexcept;

}  // namespace sbx::keeper

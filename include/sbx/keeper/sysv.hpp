#pragma once

#include <sys/types.h>

// SysV shared memory, semaphores and queues. They outlive their makers, and PostgreSQL needs them,
// so they are allowed and removed before a uid is reused.
namespace sbx::keeper {

// Whether anybody has one. Cheap enough to ask at every delete.
bool sysv_objects_exist() noexcept;

// The caller's effective uid must be `uid`.
void remove_sysv_objects(uid_t uid);

}  // namespace sbx::keeper

#include "sbx/keeper/sysv.hpp"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

namespace sbx::keeper {
namespace {

// One kind of object. Its INFO command gives the highest index in use, and STAT_ANY an index's id.
template <class Status>
struct sysv_kind {
    int (*control)(int id, int command, Status* status);
    int info;
    int stat_any;
    ipc_perm Status::* permissions;
    time_t Status::* changed;
};

int control_semaphores(int id, int command, semid_ds* status) {
    return ::semctl(id, 0, command, status);
}

// The tables in /proc/sysvipc say the same, but take time in the square of their length.
template <class Status>
void for_each_of_kind(sysv_kind<Status> kind, sysv_owner owner, auto& visit) {
    Status status{};  // Larger than what INFO writes.
    for (int index = kind.control(0, kind.info, &status); index >= 0; --index) {
        const int id = kind.control(index, kind.stat_any, &status);
        const ipc_perm& ids = status.*kind.permissions;
        if (id >= 0 && (ids.uid == owner.uid || ids.cuid == owner.uid) && status.*kind.changed >= owner.since)
            visit([&] { kind.control(id, IPC_RMID, nullptr); });
    }
}

// `visit` is given a function that removes the object.
void for_each_object(sysv_owner owner, auto visit) {
    for_each_of_kind<shmid_ds>({::shmctl, SHM_INFO, SHM_STAT_ANY, &shmid_ds::shm_perm, &shmid_ds::shm_ctime},
                               owner, visit);
    for_each_of_kind<msqid_ds>({::msgctl, MSG_INFO, MSG_STAT_ANY, &msqid_ds::msg_perm, &msqid_ds::msg_ctime},
                               owner, visit);
    for_each_of_kind<semid_ds>(
        {control_semaphores, SEM_INFO, SEM_STAT_ANY, &semid_ds::sem_perm, &semid_ds::sem_ctime}, owner,
        visit);
}

}  // namespace

bool has_sysv_objects(sysv_owner owner) noexcept {
    bool found = false;
    for_each_object(owner, [&](auto /*remove*/) { found = true; });
    return found;
}

void remove_sysv_objects(sysv_owner owner) noexcept {
    for_each_object(owner, [](auto remove) { remove(); });
}

}  // namespace sbx::keeper

#include "sbx/keeper/sysv.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include <algorithm>

namespace sbx::keeper {
namespace {

// The ids of the objects in one of /proc/sysvipc's tables that `uid` owns or made.
std::vector<int> ids_of(uid_t uid, const std::string& path) {
    std::vector<int> ids;
    if (!sys::status_at(sys::working_directory, path)) return ids;
    const std::string table = sys::read_file(path, 64 << 20);
    std::string_view rest = table;
    const std::vector<std::string> heading = text::split_list(text::take_until(rest, '\n'), ' ');
    while (!rest.empty()) {
        const std::vector<std::string> row = text::split_list(text::take_until(rest, '\n'), ' ');
        const auto is_ours = [&](std::string_view column) {
            return row.at(std::ranges::find(heading, column) - heading.begin()) == text::cat(uid);
        };
        if (is_ours("uid") || is_ours("cuid"))
            ids.push_back(text::parse_integer<int>(row.at(1)).value_or(-1));
    }
    return ids;
}

}  // namespace

bool sysv_objects_exist() noexcept {
    union {
        shm_info used;
        shmid_ds as_argument;
    } memory{};
    union {
        msginfo used;
        msqid_ds as_argument;
    } queues{};
    seminfo semaphores{};
    ::shmctl(0, SHM_INFO, &memory.as_argument);
    ::msgctl(0, MSG_INFO, &queues.as_argument);
    ::semctl(0, 0, SEM_INFO, &semaphores);
    int segments = 0;  // The first member, which the C libraries name differently.
    std::copy_n(reinterpret_cast<const char*>(&memory.used), sizeof segments,
                reinterpret_cast<char*>(&segments));
    return segments > 0 || queues.used.msgpool > 0 || semaphores.semusz > 0;
}

void remove_sysv_objects(uid_t uid) {
    for (const int id : ids_of(uid, "/proc/sysvipc/shm")) ::shmctl(id, IPC_RMID, nullptr);
    for (const int id : ids_of(uid, "/proc/sysvipc/sem")) ::semctl(id, 0, IPC_RMID);
    for (const int id : ids_of(uid, "/proc/sysvipc/msg")) ::msgctl(id, IPC_RMID, nullptr);
}

}  // namespace sbx::keeper

#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What grant mode needs of a host, for the start and for `check`. An obstacle is empty if there is none.
namespace sbx::app {

// For the runs of a root server. It lies above a pool's uids, and below those that systemd hands out.
inline constexpr uid_t default_run_uid = 60999;

bool is_root() noexcept;
std::string run_uid_obstacle(std::optional<uid_t> chosen);
std::string landlock_obstacle(int landlock_abi, int least_abi);
std::string guard_obstacle(int landlock_abi);

struct landlock_promise {
    std::string_view subject;
    std::string gap;  // What a run can do at this ABI; empty if the promise holds.
};
std::vector<landlock_promise> landlock_promises(int landlock_abi);

}  // namespace sbx::app

#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace sbx::sys {

struct identity {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};

struct account {
    std::string name;
    std::string home;
    identity ids;
};

// By name, or else by number.
std::optional<account> find_account(const std::string& name);

// Whether a user or a group has this number.
bool has_account(uid_t id);

// Zombies count. Costs one hash look-up when the answer is no.
bool has_processes(uid_t uid) noexcept;

// While it lives, the kernel checks this thread's file access as `owner`'s, without root's
// privileges, and gives what the thread creates to `owner`. With no owner it does nothing.
class acting_as {
public:
    explicit acting_as(std::optional<uid_t> owner);
    acting_as(const acting_as&) = delete;
    acting_as& operator=(const acting_as&) = delete;
    ~acting_as();

private:
    std::optional<std::pair<uid_t, gid_t>> previous_;
};

}  // namespace sbx::sys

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
    bool is_root = false;  // Of its own user namespace, so no file's mode or owner stops it there.

    // As sandboxes have them: the gid is the uid.
    static identity of(uid_t uid) { return {.uid = uid, .gid = uid}; }
    static identity of_root_at(uid_t uid) { return {.uid = uid, .gid = uid, .is_root = true}; }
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

// Whether a user or a group has one of these numbers, or may use it by /etc/subuid or /etc/subgid.
bool is_claimed(uid_t first, uid_t count);

// Zombies count. Costs one hash look-up when the answer is no.
bool has_processes(uid_t uid) noexcept;

// While it lives, the kernel checks this thread's file access as `who`'s, and gives what the thread creates
// to `who`. One that `is_root` keeps the server's capabilities, so the caller must keep it to its own files.
// With nobody it does nothing.
class acting_as {
public:
    explicit acting_as(const std::optional<identity>& who);
    explicit acting_as(uid_t uid) : acting_as{identity::of(uid)} {}
    acting_as(const acting_as&) = delete;
    acting_as& operator=(const acting_as&) = delete;
    ~acting_as() { restore(); }

private:
    void restore() noexcept;

    std::optional<std::pair<uid_t, gid_t>> previous_;
    std::optional<std::vector<gid_t>> previous_groups_;
};

}  // namespace sbx::sys

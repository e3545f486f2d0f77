#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/keeper/marks.hpp"

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

struct rusage;

namespace sbx::keeper {

// ---- From the server to the helper. The first message of all is a `confine::host_policy`.

// Carries the new keeper's end of its socket.
struct start_keeper {
    confine::policy policy;

    void fields(auto& visit) { visit(policy); }
};

// Removes a uid's SysV objects. Carries a pipe, which gets one byte on success.
struct purge_uid {
    uid_t uid = 0;
    uid_t killer = 0;
    time_t since = 0;              // Older objects stay.
    bool kills_processes = false;  // All that have the uid, whoever started them.

    void fields(auto& visit) { visit(uid, killer, since, kills_processes); }
};

using helper_request = std::variant<start_keeper, purge_uid>;

// ---- From the server to a keeper. Closing the socket tells it to kill what is left, and exit.

// Where a program is looked for if its environment has no PATH.
inline constexpr std::string_view system_path =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

struct spawn {
    mark id = 0;
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string directory;                     // Empty: stay where the server is.
    bool needs_directory = true;               // If not, it also stays there when that cannot be entered.
    std::vector<std::string> own_directories;  // Made first, if they are missing and can be.
    std::vector<int>
        targets;  // The number that each carried descriptor gets. The default stdin is /dev/null.
    bool on_terminal = false;
    std::vector<confine::resource_limit> limits;
    int umask = -1;  // Negative: the server's.
    bool changes_identity = false;
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;

    void fields(auto& visit) {
        visit(id, argv, environment, directory, needs_directory, own_directories, targets, on_terminal,
              limits, umask, changes_identity, uid, gid, groups);
    }
};

// Asks for a TCP socket in the keeper's network namespace.
struct open_socket {
    int family = 0;

    void fields(auto& visit) { visit(family); }
};

// Asks whether an image sandbox would lose anything if its keeper ended, besides its processes.
struct inspect_memory {};

using request = std::variant<spawn, open_socket, inspect_memory>;

// ---- From a keeper to the server.

// In a private view, it carries the view's root directory, and then the proxy's listener if there is one.
struct ready {};

// The keeper could not be started or confined. Nothing has run.
struct refused {
    std::string reason;

    void fields(auto& visit) { visit(reason); }
};

// Sent by the new process itself, so that the kernel tells the server its pid outside any private
// view. Until it is sent, the command cannot have had an effect.
struct born {
    mark id = 0;
    pid_t pid = 0;

    void fields(auto& visit) { visit(id, pid); }
};

enum class step : std::uint8_t {
    none,
    fork,
    descriptors,
    session,
    limits,
    confinement,
    identity,
    directory,
    exec
};

struct started {
    mark id = 0;
    step failed = step::none;
    int error = 0;

    void fields(auto& visit) { visit(id, failed, error); }
};

struct exit_status {
    int status = 0;  // As `wait` gives it.
    std::uint64_t cpu_ms = 0;
    std::uint64_t max_rss_kb = 0;

    void fields(auto& visit) { visit(status, cpu_ms, max_rss_kb); }
};

struct exited {
    mark id = 0;
    exit_status how;

    void fields(auto& visit) { visit(id, how); }
};

struct reaped {
    std::vector<exited> commands;
    bool nothing_left = false;  // The keeper has no descendant at all.

    void fields(auto& visit) { visit(commands, nothing_left); }
};

// Carries the socket, unless it could not be made.
struct socket_opened {};

struct memory_inspected {
    bool holds_data = true;

    void fields(auto& visit) { visit(holds_data); }
};

using report = std::variant<ready, refused, born, started, reaped, socket_opened, memory_inspected>;

exit_status exit_status_from(int status, const rusage& usage) noexcept;

}  // namespace sbx::keeper

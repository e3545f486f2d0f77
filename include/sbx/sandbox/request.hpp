#pragma once

#include "sbx/process/command.hpp"
#include "sbx/process/table.hpp"
#include "sbx/sys/identity.hpp"

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sbx::sandbox {

using environment = std::map<std::string, std::string, std::less<>>;

struct shell_line {
    std::string text;
    std::string shell;  // Empty: the session's, or /bin/sh.
};
using argument_list = std::vector<std::string>;

// A command as a client asks for it, in any mode.
struct exec_request {
    std::variant<shell_line, argument_list> program;
    environment env;
    std::optional<std::string> cwd;
    std::optional<std::string> session;
    std::optional<std::string> user;
    process::run_options options;
    process::label name;
    bool listed = true;  // The server's own commands are not.
};

// What a sandbox gives to each of its commands.
struct profile {
    environment env;
    std::string directory;            // Empty: the server's.
    bool may_lose_directory = false;  // If it cannot be entered, commands start in the server's.
    std::vector<confine::resource_limit> limits;
    int umask = -1;
    std::optional<sys::identity> identity;
    std::optional<std::string> image_user;     // Only in an image sandbox: who runs a command by default.
    std::vector<std::string> own_directories;  // Made again before each command, parents first.
};

}  // namespace sbx::sandbox

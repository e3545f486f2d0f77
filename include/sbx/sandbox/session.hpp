#pragma once

#include "sbx/sandbox/request.hpp"

#include <cstdint>
#include <list>
#include <string>

// A session carries a directory and exported variables from one shell to the next. Each shell writes
// them out from its exit trap, so there is no long-lived shell that input could wedge.
namespace sbx::sandbox {

struct session_state {
    std::string directory;  // Empty: the default.
    std::string shell;      // Likewise.
    environment env;
    std::size_t bytes = 0;
    std::uint64_t left_by = 0;  // The command's place in the order of starting.
};

// Where the exit trap writes. It is high, because scripts use the one-digit numbers themselves.
inline constexpr int session_descriptor = 198;

std::string with_exit_trap(std::string_view line);

// A variable that a request sets for its one command.
struct lent_variable {
    std::string name;
    std::string value;
    std::optional<std::string> earlier;
};
std::vector<lent_variable> lent_variables(const environment& given, const environment& inherited);

class sessions {
public:
    const session_state* find(std::string_view name) const;

    // Takes what the trap wrote. If it did not run to its end, or a later command has already
    // ended, the session stays as it was. So does each lent variable that the command did not change.
    void update(const std::string& name, sys::fd_view written, std::uint64_t sequence,
                const std::string& shell, const std::vector<lent_variable>& lent);
    void forget_directory(std::string_view name);

private:
    using named_state = std::pair<std::string, session_state>;
    std::list<named_state> recent_;  // The last to be updated is first.
};

}  // namespace sbx::sandbox

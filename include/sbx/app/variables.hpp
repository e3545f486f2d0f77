#pragma once

#include "sbx/sandbox/request.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::app {

// The process's environment, read as settings. An empty value counts as unset, and one that does not
// parse is an error that names its variable.
class variables {
public:
    // Copies the environment.
    variables();

    // Also erases it from the block that /proc/<pid>/environ shows.
    std::optional<std::string> take_secret(std::string_view name);

    std::optional<std::string> text(std::string_view name) const;
    std::optional<bool> flag(std::string_view name) const;
    std::optional<std::uint64_t> count(std::string_view name, std::uint64_t least, std::uint64_t most) const;
    [[noreturn]] void refuse(std::string_view name, std::string_view expected) const;

    const sandbox::environment& all() const noexcept { return values_; }

    // Those named in a comma-separated list.
    sandbox::environment select(std::string_view names) const;

private:
    sandbox::environment values_;
};

}  // namespace sbx::app

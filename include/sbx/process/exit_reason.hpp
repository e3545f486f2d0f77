#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace sbx::process {

enum class exit_reason : std::uint8_t { exited, signaled, timeout, killed, out_of_memory, shutdown };

inline constexpr std::string_view exit_reason_names[] = {"exited", "signaled",      "timeout",
                                                         "killed", "out_of_memory", "shutdown"};

constexpr std::string_view name_of(exit_reason reason) noexcept {
    return exit_reason_names[std::to_underlying(reason)];
}

}  // namespace sbx::process

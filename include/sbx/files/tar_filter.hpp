#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sbx::files {

// Watches a tar stream go by, to tell whether it reached its end marker. `tar` itself takes an
// archive that was cut between two members for a whole one.
class tar_end {
public:
    void feed(std::string_view bytes);
    bool is_missing() const noexcept { return state_ == state::looking; }

private:
    enum class state : std::uint8_t { looking, found, left_to_tar };

    void read_header();

    state state_ = state::looking;
    std::string header_;
    std::uint64_t to_skip_ = 0;
};

}  // namespace sbx::files

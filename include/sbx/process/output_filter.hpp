#pragma once

#include "sbx/process/output_log.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::process {

// How much of a stream is passed on: its first bytes at once, and its last ones at the end.
struct output_cap {
    std::uint64_t head = 0;
    std::uint64_t tail = 0;
};

struct output_format {
    bool is_text = true;  // If so, no piece ends inside a character.
    std::optional<output_cap> cap;
};

// Stands between one pipe and the log.
class output_filter {
public:
    output_filter(source from, output_format format) noexcept : from_{from}, format_{format} {}

    void feed(std::string_view bytes, output_log& log);
    void finish(output_log& log);

    std::uint64_t total_bytes() const noexcept { return total_; }
    bool is_truncated() const noexcept {
        return format_.cap && total_ > format_.cap->head + format_.cap->tail;
    }

private:
    void pass(std::string_view bytes, output_log& log);

    source from_;
    output_format format_;
    std::uint64_t total_ = 0;
    std::uint64_t passed_ = 0;
    bool head_is_full_ = false;
    std::string unfinished_;  // The start of a character.
    std::string tail_;
};

}  // namespace sbx::process

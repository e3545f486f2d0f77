#pragma once

#include "sbx/process/command.hpp"

#include <cstdint>
#include <memory>
#include <optional>

namespace sbx::process {

struct whole_output {
    std::string standard_output;
    std::string standard_error;
    bool has_gap = false;
};

// One client's position in a command's output.
class output_reader {
public:
    // The lead loses nothing, and the command waits for it. Make it before the command starts. If it goes
    // before the end, and the output is not kept, the command is killed.
    static output_reader lead(std::shared_ptr<command> run);

    // A follower holds nobody up, and is told what it missed.
    static output_reader follower(std::shared_ptr<command> run, std::uint64_t cursor);

    // A follower for a request that was sent again. Its first connection may have died unnoticed, so it
    // takes the place of a lead that keeps the command waiting.
    static output_reader successor(std::shared_ptr<command> run);

    output_reader(output_reader&&) noexcept = default;
    output_reader& operator=(output_reader&&) = delete;
    ~output_reader();

    command& run() const noexcept { return *run_; }
    std::uint64_t cursor() const noexcept { return cursor_; }

    // The piece is valid until the next call, or the next suspension.
    std::optional<piece> next();
    bool has_more() const noexcept { return cursor_ < run_->output()->log().end(); }
    bool is_at_exit() const noexcept { return run_->record() && !has_more(); }

    // Returns false if the deadline came before any news. A wake-up may be spurious.
    task<bool> wait(io::deadline until);

    // Waits for the next piece. Nothing once the command has ended.
    task<std::optional<piece>> read();

    // Reads to the end. The command waits while `memory` has no room.
    task<whole_output> read_all(io::reservation& memory);

private:
    output_reader(std::shared_ptr<command> run, std::uint64_t cursor)
        : run_{std::move(run)}, cursor_{cursor} {}
    task<bool> wait_or_take_over(io::deadline until);
    bool leads() const noexcept { return run_->output()->is_lead(number_); }

    std::shared_ptr<command> run_;
    std::uint64_t cursor_;
    unsigned number_ = 0;
    bool may_take_over_ = false;
};

}  // namespace sbx::process

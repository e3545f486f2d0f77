#pragma once

#include "sbx/io/descriptor.hpp"
#include "sbx/process/large_pipe.hpp"
#include "sbx/process/output_filter.hpp"

#include <array>
#include <memory>

namespace sbx::process {

// Reads a command's pipes into its log. While the lead reader is behind it stops reading, so the
// command blocks and memory stays flat.
class capture : public std::enable_shared_from_this<capture> {
public:
    capture(output_format format, output_budget* budget);

    // `on_end` is called when the last pipe closes.
    void watch(source from, sys::unique_fd pipe, std::function<void()> on_end);

    // Takes what the pipes hold right now, however far behind the lead reader is.
    void take_the_rest();
    bool has_open_pipes() const noexcept { return streams_[0].is_open || streams_[1].is_open; }

    // Whether something that is still writing has output waiting, because the lead reader is behind.
    bool holds_back_a_writer() const noexcept;
    std::uint64_t total_bytes() const noexcept {
        return streams_[0].filter.total_bytes() + streams_[1].filter.total_bytes();
    }

    // Closes the pipes unread. A child that finds them so does not run its command.
    void hang_up();

    // Adds a line of the server's own.
    void remark(source to, std::string_view line);

    // Ends the log. Whatever still holds the pipes can go on writing, and is not heard.
    void finish();

    // The server ran out of memory, and the log has a hole that no gap accounts for.
    bool has_lost_output() const noexcept { return lost_output_; }

    // Gives the number of the new lead reader. The last one, if any, becomes a follower.
    unsigned appoint_lead(std::uint64_t cursor);
    bool is_lead(unsigned reader) const noexcept { return reader == lead_; }
    bool waits_for_lead() const noexcept { return streams_[0].paused || streams_[1].paused; }
    void move_lead(std::optional<std::uint64_t> cursor);
    const output_log& log() const noexcept { return log_; }
    const output_filter& filter(source from) const noexcept {
        return streams_[std::to_underlying(from)].filter;
    }

    io::event grew;

private:
    struct stream {
        output_filter filter;
        mutable io::descriptor pipe{io::context()};
        bool is_open = false;
        bool paused = false;
        large_pipe enlarged;
    };

    void await_bytes(stream& from);
    void record(const std::function<void()>& append);
    std::size_t read_once(stream& from);

    output_log log_;
    std::array<stream, 2> streams_;
    std::function<void()> on_end_;
    unsigned lead_ = 1;  // Followers have 0.
    bool finished_ = false;
    bool lost_output_ = false;
};

}  // namespace sbx::process

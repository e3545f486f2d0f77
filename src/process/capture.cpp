#include "sbx/process/capture.hpp"

#include <boost/asio/post.hpp>

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::process {
namespace {

constexpr std::size_t default_pipe_bytes = 64 << 10;
constexpr std::size_t read_bytes = 128 << 10;
constexpr std::size_t backlog_bytes = 64 << 10;  // Beyond this: stop reading the pipes.

}  // namespace

capture::capture(output_format format, output_budget* budget)
    : log_{budget}, streams_{{{.filter = {source::out, format}}, {.filter = {source::err, format}}}} {}

void capture::watch(source from, sys::unique_fd pipe, std::function<void()> on_end) {
    on_end_ = std::move(on_end);
    stream& opened = streams_[std::to_underlying(from)];
    opened.pipe = io::watch(std::move(pipe));
    opened.is_open = true;
    await_bytes(opened);
}

void capture::await_bytes(stream& from) {
    if (!from.is_open) return;
    from.paused = !finished_ && log_.backlog() >= backlog_bytes;
    if (from.paused) return;
    // The callback keeps the capture alive for as long as something holds the pipe's other end.
    from.pipe.async_wait(io::descriptor::wait_read, [self = shared_from_this(), &from](auto /*error*/) {
        if (from.is_open) self->read_once(from);
        self->await_bytes(from);
    });
}

void capture::record(const std::function<void()>& append) {
    try {
        if (!lost_output_) append();
    } catch (const std::bad_alloc&) {
        lost_output_ = true;
    }
}

std::size_t capture::read_once(stream& from) {
    static char buffer[read_bytes];  // One for all commands.
    const ssize_t got = ::read(from.pipe.native_handle(), buffer, sizeof buffer);
    if (got < 0 && errno == EAGAIN) return 0;
    if (got <= 0) {  // A terminal ends with EIO.
        from.is_open = false;
        from.enlarged = {};
        if (finished_) from.pipe.close();
        if (!has_open_pipes() && on_end_) on_end_();
        return 0;
    }
    const auto size = static_cast<std::size_t>(got);
    if (finished_) return size;
    const bool is_busy =
        size >= default_pipe_bytes / 2 && from.filter.total_bytes() >= default_pipe_bytes * 2;
    if (is_busy && !log_.keeps_output() && !from.enlarged)
        from.enlarged = large_pipe::of(io::view_of(from.pipe));
    record([&] { from.filter.feed({buffer, size}, log_); });
    grew.notify();
    return size;
}

void capture::take_the_rest() {
    for (stream& from : streams_) {
        if (!from.is_open) continue;
        int held = 0;
        ::ioctl(from.pipe.native_handle(), FIONREAD, &held);
        // A terminal does not count all that it holds.
        const std::size_t most = std::max<std::size_t>(held, read_bytes);
        for (std::size_t taken = 0, got = 1; taken < most && got > 0; taken += got) got = read_once(from);
    }
}

bool capture::holds_back_a_writer() const noexcept {
    return log_.backlog() >= backlog_bytes && std::ranges::any_of(streams_, [](const stream& from) {
               pollfd watched{from.pipe.native_handle(), POLLIN, 0};
               return from.is_open && ::poll(&watched, 1, 0) > 0 && watched.revents == POLLIN;
           });
}

void capture::hang_up() {
    for (stream& from : streams_) {
        from.is_open = false;
        from.pipe.close();
    }
}

void capture::remark(source to, std::string_view line) {
    streams_[std::to_underlying(to)].filter.feed(line, log_);
}

void capture::finish() {
    for (stream& from : streams_) record([&] { from.filter.finish(log_); });
    finished_ = true;
    on_end_ = nullptr;
    grew.notify();
    for (stream& from : streams_) {
        if (from.paused) await_bytes(from);
    }
    // Freeing the pipes takes a tenth of what the server adds to a short command, so its readers go first.
    io::asio::post(io::context(), [self = shared_from_this()] {
        for (stream& from : self->streams_) {
            if (!from.is_open) from.pipe.close();
        }
    });
}

unsigned capture::appoint_lead(std::uint64_t cursor) {
    move_lead(cursor);
    return ++lead_;
}

void capture::move_lead(std::optional<std::uint64_t> cursor) {
    log_.set_lead(cursor);
    for (stream& from : streams_) {
        if (from.paused) await_bytes(from);
    }
}

}  // namespace sbx::process

// Moving bodies inside the kernel.
#include "sbx/http/peer.hpp"
#include "sbx/io/workers.hpp"
#include "sbx/sys/splice.hpp"

#include <limits>

namespace sbx::http {
namespace {

constexpr std::uint64_t slice_bytes = 8 << 20;  // One visit to a worker.

sys::splice_pipe& shared_pipe() {
    static sys::splice_pipe instance;
    return instance;
}

}  // namespace

void peer::prepare() {
    shared_pipe();
}

task<> peer::splice_body(sys::fd_view file, std::uint64_t offset, std::string_view name) {
    std::string_view buffered = take_body();
    while (!buffered.empty() || body_left_ > 0) {
        // A client that has closed its side may have sent everything.
        if (co_await io::is_cancelled() && !has_hung_up()) co_await io::throw_if_cancelled();
        const sys::progress moved = co_await io::offload([&] {
            sys::write_at(file, buffered, offset, name);
            offset += std::exchange(buffered, {}).size();
            return body_left_ == 0
                       ? sys::progress{}
                       : sys::splice_pipe{}.socket_to_file(io::view_of(socket_), file, offset,
                                                           std::min(body_left_, slice_bytes), name);
        });
        offset += moved.bytes;
        body_left_ -= moved.bytes;
        if (moved.status == sys::progress::state::source_ended) fail_on_end();
        if (moved.status == sys::progress::state::blocked) co_await await_input(within(body_timeout));
    }
    body_done_ = true;
}

task<bool> peer::write_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length) {
    while (length > 0) {
        co_await io::throw_if_cancelled();
        const sys::progress moved = co_await io::offload([&] {
            return sys::file_to_socket(file, offset, io::view_of(socket_), std::min(length, slice_bytes));
        });
        offset += moved.bytes;
        length -= moved.bytes;
        if (moved.status == sys::progress::state::source_ended) co_return false;
        if (moved.status == sys::progress::state::blocked) co_await io::writable(socket_);
    }
    co_return true;
}

task<> peer::forward(peer& to, std::uint64_t& remaining, bool may_idle) {
    std::string unsent;
    while (remaining > 0 && !gone_) {
        co_await await_input(may_idle ? io::never : within(body_timeout));
        const sys::progress moved =
            shared_pipe().socket_to_socket(io::view_of(socket_), io::view_of(to.socket_), remaining, unsent);
        remaining -= moved.bytes;
        forwarded_ += moved.bytes;
        gone_ = moved.status == sys::progress::state::source_ended;
        broken_ = moved.by_error;
        if (!unsent.empty()) co_await to.write(unsent);
    }
}

task<> peer::splice_body(peer& to) {
    co_await to.write(take_body());
    co_await forward(to, body_left_, false);
    if (body_left_ > 0) fail_on_end();
    body_done_ = true;
}

task<> peer::tunnel(peer& to) {
    const std::string early = std::exchange(input_, {});
    co_await to.write(early);
    std::uint64_t remaining = std::numeric_limits<std::uint64_t>::max();
    co_await forward(to, remaining, true);
    if (!broken_) co_return to.stop_writing();
    // A reset would destroy what has not left yet.
    for (const io::deadline give_up = io::after(10s); to.unsent_bytes() > 0 && io::clock::now() < give_up;)
        co_await io::sleep_for(5ms);
    to.abort();
}

}  // namespace sbx::http

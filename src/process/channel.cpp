#include "sbx/process/channel.hpp"

#include <sys/socket.h>

namespace sbx::process {

channel::channel(sys::unique_fd socket, std::function<void(keeper::packet&)> on_packet,
                 std::function<void()> on_close)
    : socket_{std::make_shared<io::descriptor>(io::watch(std::move(socket)))},
      on_packet_{std::move(on_packet)}, on_close_{std::move(on_close)} {
    when_ready(io::descriptor::wait_read, &channel::keep_receiving);
}

void channel::when_ready(io::descriptor::wait_type direction, void (channel::*handler)()) {
    socket_->async_wait(direction, [this, handler, open = std::weak_ptr{socket_}](auto /*error*/) {
        if (!open.expired()) (this->*handler)();
    });
}

void channel::keep_receiving() {
    // Asked for first, so that a handler that throws does not leave the channel deaf.
    when_ready(io::descriptor::wait_read, &channel::keep_receiving);
    receive();
}

void channel::send(std::shared_ptr<outgoing> message) {
    if (!is_open()) return;
    unsent_.push_back(std::move(message));
    if (unsent_.size() == 1) flush();
}

void channel::stop_sending() {
    unsent_.clear();
    broken_ = true;
    if (socket_) ::shutdown(socket_->native_handle(), SHUT_WR);
}

void channel::flush() {
    while (!unsent_.empty()) {
        const outgoing& next = *unsent_.front();
        try {
            const std::vector<sys::fd_view> fds{next.fds.begin(), next.fds.end()};
            const keeper::delivery result = keeper::send_packet(io::view_of(*socket_), next.bytes, fds);
            if (result == keeper::delivery::blocked)
                return when_ready(io::descriptor::wait_write, &channel::flush);
            if (result == keeper::delivery::closed) return stop_sending();
        } catch (const std::exception&) {
            if (next.on_failure) next.on_failure(std::current_exception());
        }
        unsent_.pop_front();
    }
}

void channel::receive() {
    if (!socket_) return;
    keeper::packet received;
    keeper::delivery result = keeper::receive_packet(io::view_of(*socket_), received);
    for (; result == keeper::delivery::done; result = keeper::receive_packet(io::view_of(*socket_), received))
        on_packet_(received);
    if (result == keeper::delivery::blocked) return;
    socket_.reset();
    stop_sending();
    std::exchange(on_close_, nullptr)();
}

}  // namespace sbx::process

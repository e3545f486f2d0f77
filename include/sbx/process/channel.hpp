#pragma once

#include "sbx/io/descriptor.hpp"
#include "sbx/keeper/packet.hpp"

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

namespace sbx::process {

struct outgoing {
    std::string bytes;
    std::vector<sys::unique_fd> fds;
    std::function<void(std::exception_ptr)> on_failure;  // The kernel had no room; the channel is still good.
};

// The server's end of a socket to the helper or a keeper. Sending never waits for the other side.
class channel {
public:
    // The handlers must keep the channel alive while they run, and it must not move.
    channel(sys::unique_fd socket, std::function<void(keeper::packet&)> on_packet,
            std::function<void()> on_close);
    channel(const channel&) = delete;
    channel& operator=(const channel&) = delete;

    bool is_open() const noexcept { return !broken_; }

    // If the other side has gone, the message is dropped and `on_close` follows.
    void send(std::shared_ptr<outgoing> message);

    // The other side reads the end of the stream, and can still answer.
    void stop_sending();

    // Hands over what has arrived. The loop does this by itself, too.
    void receive();

private:
    void when_ready(io::descriptor::wait_type direction, void (channel::*handler)());
    void keep_receiving();
    void flush();

    std::shared_ptr<io::descriptor> socket_;  // Empty once the other side has closed.
    std::function<void(keeper::packet&)> on_packet_;
    std::function<void()> on_close_;
    std::list<std::shared_ptr<outgoing>> unsent_;
    bool broken_ = false;
};

}  // namespace sbx::process

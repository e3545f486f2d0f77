#include "sbx/io/watched_fd.hpp"

#include "sbx/sys/failure.hpp"

#include <boost/asio/posix/basic_stream_descriptor.hpp>

namespace sbx::io {
namespace {

using descriptor = boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type>;

}  // namespace

struct watched_fd::state : std::enable_shared_from_this<state> {
    struct direction {
        descriptor::wait_type type;
        bool armed = false;
        event ready;
        std::function<void()> callback;
    };

    void arm(direction& side) {
        if (std::exchange(side.armed, true)) return;
        file.async_wait(side.type, [self = shared_from_this(), &side](boost::system::error_code) {
            side.armed = false;
            if (const auto callback = std::exchange(side.callback, nullptr)) callback();
            side.ready.notify_and_resume();
        });
    }

    task<bool> wait(direction& side, deadline until) {
        arm(side);
        return side.ready.wait(until);
    }

    void call_when_ready(direction& side, std::function<void()> callback) {
        side.callback = std::move(callback);
        if (side.callback) arm(side);
    }

    descriptor file{context()};
    direction input{.type = descriptor::wait_read};
    direction output{.type = descriptor::wait_write};
    direction trouble{.type = descriptor::wait_error};
};

watched_fd::watched_fd(sys::unique_fd file) : state_{std::make_shared<state>()} {
    boost::system::error_code error;
    state_->file.assign(file.raw(), error);
    if (error) sys::fail(sys::cause::exhausted, "cannot watch a descriptor: " + error.message());
    file.release();
}

watched_fd::~watched_fd() {
    if (!state_) return;
    boost::system::error_code ignored;
    state_->file.close(ignored);
    wake_waiters();
    for (state::direction* side : {&state_->input, &state_->output, &state_->trouble})
        side->callback = nullptr;
}

int watched_fd::raw() const noexcept {
    return state_ ? state_->file.native_handle() : -1;
}

task<bool> watched_fd::readable(deadline until) {
    return state_->wait(state_->input, until);
}

task<bool> watched_fd::writable(deadline until) {
    return state_->wait(state_->output, until);
}

void watched_fd::wake_waiters() {
    state_->input.ready.notify();
    state_->output.ready.notify();
}

void watched_fd::when_readable(std::function<void()> callback) {
    state_->call_when_ready(state_->input, std::move(callback));
}

void watched_fd::when_writable(std::function<void()> callback) {
    state_->call_when_ready(state_->output, std::move(callback));
}

void watched_fd::when_broken(std::function<void()> callback) {
    state_->call_when_ready(state_->trouble, std::move(callback));
}

}  // namespace sbx::io

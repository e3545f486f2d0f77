#include "sbx/http/connection.hpp"

namespace sbx::http {

void connection::cancel(const sys::failure& why) {
    if (!cancelled_by) cancelled_by = why;
    signal.emit(io::asio::cancellation_type::terminal);
}

// The timer is left running when a request ends, so that a quick one costs no system call here.
void connection::watch_from(io::deadline when) {
    watched_from_ = when;
    if (when <= io::clock::now()) {
        client.socket().async_wait(io::socket::wait_read, [weak = weak_from_this()](auto /*error*/) {
            const auto self = weak.lock();
            if (!self || self->watched_from_ > io::clock::now()) return;
            if (self->client.has_hung_up())
                return self->cancel({sys::cause::cancelled, "the client has gone"});
            self->watch_from(io::after(250ms));  // It is readable for as long as data waits.
        });
    } else if (when != io::never && !std::exchange(timer_is_set_, true)) {
        timer_.expires_at(when);
        timer_.async_wait([weak = weak_from_this()](auto /*error*/) {
            const auto self = weak.lock();
            if (!self) return;
            self->timer_is_set_ = false;
            self->watch_from(self->watched_from_);
        });
    }
}

}  // namespace sbx::http

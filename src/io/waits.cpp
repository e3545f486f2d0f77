// Every wait that can be cancelled.
#include "sbx/io/descriptor.hpp"
#include "sbx/sys/failure.hpp"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/cancel_at.hpp>

namespace sbx::io {
namespace {

// Returns false if the deadline came first.
template <class Object, class... Direction>
task<bool> wait_on(Object& object, deadline until, Direction... direction) {
    co_await throw_if_cancelled();
    const auto token = asio::as_tuple(asio::deferred);
    boost::system::error_code error;
    if (until == never) {
        std::tie(error) = co_await object.async_wait(direction..., token);
    } else {
        std::tie(error) = co_await object.async_wait(direction..., asio::cancel_at(until, token));
    }
    co_await throw_if_cancelled();
    co_return !error || clock::now() < until;
}

}  // namespace

task<> sleep_for(clock::duration delay) {
    timer alarm{context(), delay};
    co_await wait_on(alarm, never);
}

task<bool> event::wait(deadline until) {
    const std::uint64_t seen = notifications_;
    co_await wait_on(timer_, until);
    co_return notifications_ != seen;
}

task<bool> event::wait_for(std::function<bool()> condition, deadline until) {
    while (!condition()) {
        if (!co_await wait(until)) co_return condition();
    }
    co_return true;
}

void event::notify() {
    ++notifications_;
    timer_.cancel();
}

descriptor watch(sys::unique_fd file) {
    descriptor watched{context()};
    boost::system::error_code error;
    watched.assign(file.raw(), error);
    if (error)
        sys::fail(sys::cause::exhausted, "cannot watch a descriptor: " + error.message(), error.value());
    file.release();
    return watched;
}

task<bool> readable(descriptor& file, deadline until) {
    return wait_on(file, until, descriptor::wait_read);
}

task<bool> writable(descriptor& file, deadline until) {
    return wait_on(file, until, descriptor::wait_write);
}

task<bool> readable(socket& connection, deadline until) {
    return wait_on(connection, until, socket::wait_read);
}

task<bool> writable(socket& connection, deadline until) {
    return wait_on(connection, until, socket::wait_write);
}

task<std::unique_lock<mutex>> mutex::lock() {
    while (is_locked_) co_await unlocked_.wait();
    is_locked_ = true;
    co_return std::unique_lock{*this, std::adopt_lock};
}

void mutex::unlock() {
    is_locked_ = false;
    unlocked_.notify();
}

}  // namespace sbx::io

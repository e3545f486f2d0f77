#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/sys/fd.hpp"

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>

// Callers wait for readiness and then transfer, so that an idle pipe or connection holds no buffer.
namespace sbx::io {

using descriptor = asio::posix::basic_stream_descriptor<executor>;
using socket = asio::basic_stream_socket<asio::generic::stream_protocol, executor>;  // TCP or unix.

descriptor watch(sys::unique_fd file);

sys::fd_view view_of(auto& open) noexcept {
    return {open.native_handle()};
}

// These return false if the deadline came first. Closing wakes them, and a wake-up may be spurious.
task<bool> readable(descriptor& file, deadline until = never);
task<bool> writable(descriptor& file, deadline until = never);
task<bool> readable(socket& connection, deadline until = never);
task<bool> writable(socket& connection, deadline until = never);

}  // namespace sbx::io

#pragma once

#include <string>

namespace load {

/// A one-thread HTTP server that makes a route's system calls and nothing else. It is the floor of the
/// file rows and the backend of the proxy rows. It trusts its client, so it belongs in the benchmark's
/// namespaces only.
///
/// A path that ends in `/files/read`, `/files/write` or `/files/stat` acts on the file in `?path=`. A
/// WebSocket upgrade has its bytes echoed. Any other request gets its own target back.
[[noreturn]] void serve_bare(const std::string& address);

}  // namespace load

#pragma once

#include "sbx/sandbox/egress.hpp"

namespace sbx::api {

// The HTTP proxy that a sandbox's commands talk to: CONNECT, and requests in the absolute form.
std::unique_ptr<sandbox::proxy> make_proxy(io::acceptor listener, std::shared_ptr<sandbox::egress> way_out);

}  // namespace sbx::api

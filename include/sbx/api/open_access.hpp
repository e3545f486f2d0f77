#pragma once

#include "sbx/http/exchange.hpp"

namespace sbx::api {

// For a server with no credential: refuses what a web page could have sent. On loopback that
// includes a foreign Host, which is how DNS rebinding shows.
void refuse_web_pages(const http::exchange& request, bool on_loopback);

}  // namespace sbx::api

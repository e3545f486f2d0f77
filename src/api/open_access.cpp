#include "sbx/api/open_access.hpp"

#include "sbx/io/network.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::api {

void refuse_web_pages(const http::exchange& request, bool on_loopback) {
    // A page's plain GET, as for an image, has no Origin; browsers mark it this way instead.
    if (request.field("Origin") || request.field("Sec-Fetch-Site").value_or("none") == "cross-site") {
        sys::fail(sys::cause::unauthorized,
                  "authentication is off, so requests with an Origin, or from a web page, are refused");
    }
    const std::string_view host = request.field("Host").value_or("localhost");
    const auto address = io::parse_address(host.ends_with(']') ? host : host.substr(0, host.rfind(':')));
    if (on_loopback && !(address && address->is_loopback())) {
        sys::fail(
            sys::cause::unauthorized,
            fmt::format("authentication is off, so the non-local Host {} is refused", text::quoted(host)));
    }
}

}  // namespace sbx::api

#include "sbx/http/router.hpp"

#include "sbx/text/strings.hpp"

namespace sbx::http {

bool route_search::accepts(const endpoint& at, std::string_view path) {
    if (!matches(at.pattern, path, found)) return false;
    const std::string_view method = request_.method();
    if (at.method == any_method || at.method == method || (at.method == "GET" && method == "HEAD"))
        return true;
    allowed_ += fmt::format("{}{}", allowed_.empty() ? "" : ", ", at.method);
    return false;
}

void route_search::give_up() const {
    const std::string asked = fmt::format("{} {}", request_.method(), text::quoted(request_.path()));
    if (allowed_.empty()) sys::fail(sys::cause::not_found, "no such route: " + asked);
    request_.add_field("Allow", allowed_);
    sys::fail(sys::cause::wrong_method, fmt::format("method not allowed: {}; use {}", asked, allowed_));
}

}  // namespace sbx::http

#include "sbx/http/serializer.hpp"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/message.hpp>

#include <ctime>

namespace sbx::http {
namespace {

namespace beast = boost::beast;

const char* current_date() {
    static std::time_t shown_for = 0;
    static char date[32];
    const std::time_t now = std::time(nullptr);
    if (std::tm parts{}; std::exchange(shown_for, now) != now)
        std::strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", ::gmtime_r(&now, &parts));
    return date;
}

void copy_fields(const head& from, beast::http::fields& to) {
    for (const auto& [name, value] : from.fields) to.insert(name, value);
    if (from.body == framing::chunked) to.set(beast::http::field::transfer_encoding, "chunked");
}

}  // namespace

std::string serialize(const head& message) {
    using writer = beast::http::fields::writer;
    if (!message.method.empty()) {
        beast::http::request_header<> request;
        request.method_string(message.method);
        request.target(message.target);
        copy_fields(message, request);
        return beast::buffers_to_string(writer{request, request.version(), request.method()}.get());
    }
    beast::http::response_header<> response;
    response.reason(message.reason);
    copy_fields(message, response);
    if (!message.find("Date")) response.set(beast::http::field::date, current_date());
    return beast::buffers_to_string(
        writer{response, response.version(), static_cast<unsigned>(message.status)}.get());
}

}  // namespace sbx::http

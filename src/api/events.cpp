#include "sbx/api/events.hpp"

#include "sbx/text/encoding.hpp"
#include "sbx/text/json_string.hpp"
#include "sbx/text/utf8.hpp"

namespace sbx::api {
namespace {

constexpr auto ping_interval = 15s;
constexpr std::size_t batch_bytes = 64 << 10;

void append_data(std::string& out, std::string_view bytes, data_form form) {
    if (form == data_form::text) return text::append_escaped(out, bytes);
    text::append_base64(out, bytes, text::base64_style::standard_padded);
}

}  // namespace

task<> pump_events(http::exchange& request, process::output_reader& reader, renderer& style, std::string& out,
                   read_until end) {
    const std::uint64_t last = end == read_until::exit ? UINT64_MAX : reader.run().output()->log().end();
    io::deadline next_ping = io::after(ping_interval);
    for (;;) {
        for (std::optional<process::piece> part; out.size() < batch_bytes && (part = reader.next());)
            style.output(out, *part);
        if (reader.is_at_exit() || reader.cursor() >= last) co_return;
        if (!out.empty()) {
            co_await request.send(out);
            out.clear();
            next_ping = io::after(ping_interval);
        } else if (!co_await reader.wait(next_ping)) {
            std::string{}.swap(out);  // A silent command holds no buffer.
            style.ping(out);
            next_ping = io::after(ping_interval);
        }
    }
}

void write_data(std::string& out, std::string_view bytes, data_form form) {
    append_data(out += '"', bytes, form);
    out += '"';
}

task<> send_data(http::exchange& request, std::string& out, std::string_view bytes, data_form form) {
    constexpr std::size_t slice_bytes = 3 * batch_bytes;  // base64 pads only what is no multiple of three.
    request.begin_stream(http::json_type);
    for (out += '"'; bytes.size() > slice_bytes; out.clear()) {
        std::string_view slice = bytes.substr(0, slice_bytes);
        if (form == data_form::text) slice = text::whole_characters(slice);
        append_data(out, slice, form);
        bytes.remove_prefix(slice.size());
        co_await request.send(out);
        co_await io::yield();
    }
    append_data(out, bytes, form);
    out += '"';
}

task<> send_rest(http::exchange& request, std::string_view out) {
    return request.can_still_refuse() ? request.respond(out) : request.send(out, http::peer::ending::last);
}

}  // namespace sbx::api

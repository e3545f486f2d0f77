#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/process/output_reader.hpp"

#include <cstdint>
#include <string>

namespace sbx::api {

// One way to write a command's events: NDJSON or SSE.
class renderer {
public:
    virtual ~renderer() = default;

    virtual void output(std::string& out, const process::piece& part) = 0;
    virtual void ping(std::string& out) = 0;
};

enum class read_until : std::uint8_t { exit, caught_up };

// Sends what `style` writes, as the output comes. The last of it is left in `out`, for the caller to
// send with the exit.
task<> pump_events(http::exchange& request, process::output_reader& reader, renderer& style, std::string& out,
                   read_until end = read_until::exit);

enum class data_form : std::uint8_t { text, base64 };
inline data_form form_of(const process::command& run) noexcept {
    return run.has_text_output() ? data_form::text : data_form::base64;
}

// Appends output as a JSON string.
void write_data(std::string& out, std::string_view bytes, data_form form);

// The same inside a JSON answer. Long output is sent on the way, since escaping can make it six times longer.
task<> send_data(http::exchange& request, std::string& out, std::string_view bytes, data_form form);
task<> send_rest(http::exchange& request, std::string_view out);

}  // namespace sbx::api

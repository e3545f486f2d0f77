#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/process/output_reader.hpp"

#include <cstdint>
#include <string>

namespace sbx::api {

// One way to write a command's events: NDJSON, SSE, or one JSON answer at the end.
class renderer {
public:
    renderer() = default;
    renderer(const renderer&) = delete;
    renderer& operator=(const renderer&) = delete;
    virtual ~renderer() = default;

    virtual void output(std::string& out, const process::piece& part) = 0;
    virtual void ping(std::string& /*out*/) {}
};

// Writes nothing, and keeps both streams for an answer at the end.
class collector final : public renderer {
public:
    void output(std::string& out, const process::piece& part) override;

    std::size_t size() const noexcept { return standard_output.size() + standard_error.size(); }

    std::string standard_output;
    std::string standard_error;
    bool saw_gap = false;
};

enum class read_until : std::uint8_t { exit, caught_up };

// Sends what `style` writes, as the output comes. The last of it is left in `out`, for the caller to
// send with the exit. Throws if the client leaves.
task<> pump_events(http::exchange& request, process::output_reader& reader, renderer& style, std::string& out,
                   read_until end = read_until::exit);

// Kills a command and its descendants, unless it has been seen through to its end.
class kill_unless_delivered {
public:
    explicit kill_unless_delivered(process::command& run) : run_{run.shared_from_this()} {}
    kill_unless_delivered(const kill_unless_delivered&) = delete;
    kill_unless_delivered& operator=(const kill_unless_delivered&) = delete;
    ~kill_unless_delivered();

    void release() noexcept { run_.reset(); }

private:
    std::shared_ptr<process::command> run_;
};

// Gives part of a request's body to a command. Returns false if its stdin has closed. Throws if the client
// leaves.
task<bool> feed_input(http::exchange& request, process::input& input, std::string_view part);

// Polls `done`, which waits a moment itself, until it holds or the time is up. Throws if the client leaves.
task<bool> wait_for_client(http::exchange& request, double seconds,
                           std::function<task<bool>(io::deadline)> done);

}  // namespace sbx::api

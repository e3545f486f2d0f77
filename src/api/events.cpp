#include "sbx/api/events.hpp"

#include "sbx/api/json_fields.hpp"

namespace sbx::api {
namespace {

constexpr auto ping_interval = 15s;
constexpr std::size_t batch_bytes = 64 << 10;

task<> kill_for_lost_client(std::shared_ptr<process::command> run) {
    co_await run->kill(process::exit_reason::killed);
}

}  // namespace

void collector::output(std::string& /*out*/, const process::piece& part) {
    saw_gap = saw_gap || part.from == process::source::gap;
    std::string& kept = part.from == process::source::err ? standard_error : standard_output;
    // Each move to a larger buffer faults all its pages in again, while room that is not used costs nothing.
    if (const std::size_t size = kept.size() + part.bytes.size();
        size > std::max(kept.capacity(), batch_bytes))
        kept.reserve(16 * size);
    kept += part.bytes;
}

task<> pump_events(http::exchange& request, process::output_reader& reader, renderer& style, std::string& out,
                   read_until end) {
    const http::exchange::departure_watch watch{request, [&reader] { reader.wake(); }};
    const std::uint64_t last = end == read_until::exit ? UINT64_MAX : reader.run().output()->log().end();
    io::deadline next_ping = io::after(ping_interval);
    for (;;) {
        request.require_client();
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

kill_unless_delivered::~kill_unless_delivered() {
    if (run_) io::spawn("kill", kill_for_lost_client(std::move(run_)));
}

task<bool> feed_input(http::exchange& request, process::input& input, std::string_view part) {
    bool gone = false;
    const http::exchange::departure_watch watch{request, [&] {
                                                    gone = true;
                                                    input.wake();
                                                }};
    const bool taken = co_await input.write(part, [&] { return gone; });
    if (!taken) request.require_client();
    co_return taken;
}

task<bool> wait_for_client(http::exchange& request, double seconds,
                           std::function<task<bool>(io::deadline)> done) {
    const http::exchange::departure_watch watch{request, [] {}};
    const io::deadline give_up = io::after(from_seconds(seconds));
    while (!co_await done(std::min(give_up, io::after(1s)))) {
        request.require_client();
        if (io::clock::now() >= give_up) co_return false;
    }
    co_return true;
}

}  // namespace sbx::api

#pragma once

#include "sbx/http/peer.hpp"
#include "sbx/http/target.hpp"

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::http {

inline constexpr std::string_view json_type = "application/json";

// A client, and the backend connection that its last proxied request left open.
struct connection {
    peer client;
    std::string backend_key;
    std::unique_ptr<peer> backend;
    io::deadline backend_idle_since;
    bool authenticated = false;
    bool closing = false;  // After the present answer.
};

// One request and its answer. This is all that a handler sees of HTTP.
class exchange {
public:
    explicit exchange(connection& over);
    exchange(const exchange&) = delete;
    exchange& operator=(const exchange&) = delete;
    ~exchange();

    std::string_view method() const noexcept { return request().method; }
    std::string_view path() const noexcept { return target_.path; }
    std::string_view raw_query() const noexcept { return target_.query; }
    std::optional<std::string_view> field(std::string_view name) const noexcept {
        return request().find(name);
    }
    std::optional<std::string_view> bearer_token() const noexcept;
    void note_authenticated() noexcept { connection_.authenticated = true; }

    // Past the limit: `too_large`, before reading if the length is declared.
    task<std::string> read_body(std::size_t limit);
    task<std::uint64_t> read_body_into(sys::fd_view file, std::uint64_t offset, std::uint64_t limit,
                                       std::string_view name);

    // The body, if it has a length and all of it is here. Valid until the next read.
    std::optional<std::string_view> take_whole_body();

    // Empty at the end. Valid until the next read.
    task<std::string_view> read_some();

    void add_field(std::string_view name, std::string_view value);
    task<> respond(std::string_view body, std::string_view type = json_type, int status = 200);
    task<> respond_with_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length);

    // The head goes out with the first `send`.
    void begin_stream(std::string_view type);
    task<> send(std::string_view data, peer::ending end = peer::ending::more);

    // For as long as this lives, tells of a client that leaves. Nothing else may read meanwhile.
    class departure_watch {
    public:
        departure_watch(exchange& watched, std::function<void()> on_gone);
        departure_watch(const departure_watch&) = delete;
        departure_watch& operator=(const departure_watch&) = delete;
        ~departure_watch();

    private:
        peer& client_;
    };
    void require_client() const;

    // Asks the kernel, so it needs no watch, and leaves the body alone.
    bool client_has_left() const noexcept { return connection_.client.has_hung_up(); }

    // Ends whatever is being read, transferred or relayed, with this error.
    void interrupt(const sys::failure& why);

    // Clients retry a 5xx, so from now on a failure is never one.
    void note_command_started() noexcept { command_started_ = true; }
    bool has_started_command() const noexcept { return command_started_; }

    int status() const noexcept { return status_; }
    bool can_still_refuse() const noexcept { return !head_sent_; }

private:
    friend class relay;

    const head& request() const noexcept { return connection_.client.last_head(); }
    bool wants_no_body() const noexcept { return method() == "HEAD"; }
    task<> invite_body();
    std::string make_head(int status, std::string_view type, std::optional<std::uint64_t> length);
    void end_head(std::string& head, bool has_length);

    connection& connection_;
    target target_;
    std::string extra_fields_;
    std::string stream_type_;
    int status_ = 0;
    bool awaits_invitation_;
    bool command_started_ = false;
    bool head_sent_ = false;
    bool complete_ = false;
};

}  // namespace sbx::http

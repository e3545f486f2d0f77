#pragma once

#include "sbx/http/connection.hpp"
#include "sbx/http/target.hpp"
#include "sbx/io/budget.hpp"
#include "sbx/io/byte_source.hpp"

namespace sbx::http {

inline constexpr std::string_view json_type = "application/json";

// One request and its answer. This is all that a handler sees of HTTP.
//
// Some clients close their side once they have sent. So that counts as leaving only once the request is a
// second old or follows a command, and never while an answer of known length is being sent.
class exchange final : public io::byte_source {
public:
    exchange(connection& over, std::shared_ptr<io::budget> memory);
    exchange(const exchange&) = delete;
    exchange& operator=(const exchange&) = delete;
    ~exchange() override;

    const head& request() const noexcept { return connection_.client.last_head(); }
    std::string_view method() const noexcept { return request().method; }
    std::string_view target_origin() const noexcept { return target_.origin; }
    std::string_view path() const noexcept { return target_.path; }
    std::string_view raw_query() const noexcept { return target_.query; }
    std::optional<std::string_view> field(std::string_view name) const noexcept {
        return request().find(name);
    }
    std::optional<std::string_view> bearer_token() const noexcept;
    void note_authenticated() noexcept { connection_.client.note_authenticated(); }

    // What the request holds. `read_body` counts the body there.
    io::reservation& memory();
    void charge_to(std::shared_ptr<io::budget> share) noexcept { budget_ = std::move(share); }

    // Past the limit: `too_large`, before reading if the length is declared.
    task<std::string> read_body(std::size_t limit);
    task<std::string_view> read_some() override;
    std::optional<std::string_view> take_whole() override;
    task<std::uint64_t> read_into(sys::fd_view file, std::uint64_t offset, std::uint64_t limit,
                                  std::string_view name) override;

    void add_field(std::string name, std::string_view value);
    task<> respond(std::string_view body, std::string_view type = json_type, int status = 200);
    task<> respond_with_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length);

    // The head goes out with the first `send`.
    void begin_stream(std::string_view type) { stream_type_ = type; }
    task<> send(std::string_view data, peer::ending end = peer::ending::more);

    // From now on the request ends with its command, unless the client leaves. And since clients retry a
    // 5xx, a failure is never one.
    void note_command_started();
    bool has_started_command() const noexcept { return command_started_; }

    // Cancels it, unless it has started a command.
    void cancel(const sys::failure& why);

    int status() const noexcept { return status_; }
    bool can_still_refuse() const noexcept { return status_ == 0; }

private:
    friend class relay;

    bool wants_no_body() const noexcept { return method() == "HEAD"; }
    task<> send_100_continue();
    std::string make_head(int status, std::string_view type, std::optional<std::uint64_t> length);
    std::string finish_head(head answer);

    connection& connection_;
    target target_;
    std::shared_ptr<io::budget> budget_;
    std::shared_ptr<io::reservation> memory_;
    std::vector<http::field> fields_;
    std::string stream_type_;
    int status_ = 0;  // Set once the head has been made.
    bool expects_100_;
    bool command_started_ = false;
    bool complete_ = false;
};

}  // namespace sbx::http

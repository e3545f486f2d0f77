#include "sbx/api/native/handlers.hpp"
#include "sbx/text/json_writer.hpp"

#include <ranges>

namespace sbx::api {
namespace {

constexpr auto pull_ping_interval = 15s;
constexpr std::string_view change_names[] = {"added", "modified", "deleted"};

std::string entry_of(const images::image& one) {
    return text::json_of("created_at_ms", one.created_at_ms, "id", one.id, "layers", one.layers.size(),
                         "name", one.name, "size", one.size());
}

// The pull writes lines, and never waits for the client that they are sent to.
class pull_stream {
public:
    explicit pull_stream(call& current) : current_{current} {}

    task<> pull(std::string name, std::string source) {
        std::string last;
        try {
            last = entry_of(*co_await current_.host.pool->library().pull(
                std::move(name), std::move(source), [this](std::string_view message) {
                    add_line(text::json_of("event", "progress", "message", message));
                }));
        } catch (const sys::failure& error) {
            last = error_json(error);
        }
        has_ended_ = true;
        add_line(last);
    }

    task<> send() {
        current_.request.begin_stream("application/x-ndjson");
        while (!has_ended_) {
            if (unsent_.empty() && !co_await changed_.wait(io::after(pull_ping_interval)))
                add_line(text::json_of("event", "ping"));
            if (const std::string lines = has_ended_ ? "" : std::exchange(unsent_, {}); !lines.empty())
                co_await current_.request.send(lines);
        }
        co_await current_.request.send(unsent_, http::peer::ending::last);
    }

private:
    void add_line(std::string_view line) {
        unsent_ += fmt::format("{}\n", line);
        changed_.notify();
    }

    call& current_;
    std::string unsent_;
    bool has_ended_ = false;
    io::event changed_;
};

}  // namespace

task<> list_images(call& current) {
    std::string out;
    text::append_json_array(out, std::views::values(current.host.pool->library().store().all()),
                            [](std::string& to, const images::image_ptr& one) { to += entry_of(*one); });
    co_await current.request.respond(out);
}

task<> add_image(call& current) {
    const std::string entry =
        entry_of(*co_await current.host.pool->library().add(current.query.required("name"), current.request));
    co_await current.request.respond(entry);
}

task<> pull_image(call& current) {
    const std::string name = current.query.required("name");
    const std::string source = current.query.required("source");
    current.host.pool->library().check_pull(name, source);
    pull_stream stream{current};
    co_await io::alongside(stream.send(), stream.pull(name, source));
}

task<> delete_image(call& current) {
    const std::string name = current.query.required("name");
    co_await current.host.pool->library().remove(name);
    co_await current.request.respond(text::json_of("deleted", true, "name", name));
}

task<> take_snapshot(call& current) {
    const std::string entry = entry_of(
        *co_await current.host.pool->snapshot(named_member(current), current.query.required("name")));
    co_await current.request.respond(entry);
}

task<> list_changes(call& current) {
    const sandbox::member& who = named_member(current);
    current.request.charge_to(who.box->memory());
    const sandbox::page_request asked = co_await named_page(current);
    std::string out;
    text::json_object page{out};
    page.key("changes") += '[';
    const auto next =
        co_await current.host.pool->list_changes(who, asked, [&](std::string_view name, images::change kind) {
            if (out.size() > max_page_bytes) return false;
            if (out.back() != '[') out += ',';
            out += text::json_of("kind", change_names[std::to_underlying(kind)], "path",
                                 fmt::format("/{}", name));
            return true;
        });
    out += ']';
    page.add("next", next).add("truncated", next.has_value()).close();
    current.request.memory().resize(out.size());
    co_await current.request.respond(out);
}

}  // namespace sbx::api

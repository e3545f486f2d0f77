#include "sbx/api/native/create_fields.hpp"
#include "sbx/api/native/handlers.hpp"

#include <ranges>

namespace sbx::api {
namespace {

constexpr std::uint64_t max_count = 4096;

void write_member(std::string& out, const sandbox::member& who, const token_host& host, shown_to reader,
                  const sandbox::usage& used = {}) {
    text::json_object item{out};
    merge_settings(item, *who.chosen, reader);
    item.add("confinement", host.parent->host().landlock_abi > 0 ? "landlock" : "uid-only");
    if (reader != shown_to::creator) item.add("created_at_ms", unix_milliseconds(who.created_at));
    item.add("home", who.home()).add("id", who.id);
    if (reader == shown_to::creator) item.add("token", who.token);
    item.add("uid", who.uid);
    if (reader == shown_to::inspector) {
        const sandbox::egress* way_out = who.box->way_out();
        item.key("usage") +=
            text::json_of("cpu_ms", used.cpu.count(), "denied",
                          way_out != nullptr ? way_out->denied() : std::vector<std::string>{}, "memory_bytes",
                          used.memory_bytes, "processes", used.processes);
    }
    item.close();
}

const sandbox::member& require(const std::shared_ptr<sandbox::member>& who, std::string_view id) {
    if (!who) sys::fail(sys::cause::not_found, "no such sandbox: " + text::quoted(id));
    return *who;
}

}  // namespace

const sandbox::member& named_member(const call& current) {
    return require(current.member, current.captured[0]);
}

task<> create_sandboxes(call& current) {
    sandbox::pool& pool = *current.host.pool;
    const json_fields body = co_await read_json(current.request);
    const std::size_t count = body.count("count", 1, max_count).value_or(1);
    const auto from = body.text("from");
    const auto made = co_await pool.create(
        parse_settings(body, from ? *require(pool.find(*from), *from).chosen : pool.options().defaults),
        count);
    std::string out;
    text::json_object answer{out};
    answer.add("rejected", count - made.size());
    text::append_json_array(answer.key("sandboxes"), made, [&](std::string& to, const auto& who) {
        write_member(to, *who, current.host, shown_to::creator);
    });
    answer.close();
    co_await current.request.respond(out);
}

task<> list_sandboxes(call& current) {
    std::multimap<std::chrono::system_clock::time_point, const sandbox::member*> oldest_first;
    for (const auto& [id, who] : current.host.pool->all()) oldest_first.emplace(who->created_at, who.get());
    std::string out;
    text::append_json_array(out, std::views::values(oldest_first), [&](std::string& to, const auto* who) {
        write_member(to, *who, current.host, shown_to::list);
    });
    co_await current.request.respond(out);
}

task<> delete_sandboxes(call& current) {
    const std::size_t count = co_await current.host.pool->remove_all(process::exit_reason::killed);
    co_await current.request.respond(text::json_of("deleted", count));
}

task<> get_sandbox(call& current) {
    const sandbox::member& who = named_member(current);
    const sandbox::usage used = co_await sandbox::measure(who);
    std::string out;
    write_member(out, who, current.host, shown_to::inspector, used);
    co_await current.request.respond(out);
}

task<> change_sandbox(call& current) {
    named_member(current);
    const json_fields body = co_await read_json(current.request);
    body.allow_only({"network"});
    if (body.has("network")) current.member->change_network(parse_network(body, "network"));
    co_await get_sandbox(current);
}

task<> get_sandbox_token(call& current) {
    const sandbox::member& who = named_member(current);
    co_await current.request.respond(text::json_of("id", who.id, "token", who.token));
}

task<> delete_sandbox(call& current) {
    co_await current.host.pool->remove(current.member, process::exit_reason::killed);
    co_await current.request.respond(text::json_of("deleted", true, "id", current.member->id));
}

}  // namespace sbx::api

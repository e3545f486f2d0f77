#include "sbx/api/handlers.hpp"
#include "sbx/text/json_writer.hpp"

#include <ranges>

namespace sbx::api {
namespace {

constexpr std::size_t most_env_bytes = 64 << 10;
constexpr std::size_t most_paths = 64;
constexpr std::uint64_t most_in_one_create = 4096;

void parse_paths(const json_fields& body, std::string_view name, std::vector<std::string>& into) {
    if (auto given = body.c_strings(name)) into = *std::move(given);
    if (into.size() > most_paths) body.refuse(name, text::cat("may hold at most ", most_paths, " paths"));
}

void parse_environment(const json_fields& body, sandbox::environment& into) {
    for (auto& [name, value] : body.variables("env").value_or(sandbox::environment{}))
        into[name] = std::move(value);
    std::size_t bytes = 0;
    for (const auto& [name, value] : into) bytes += name.size() + value.size();
    if (bytes > most_env_bytes) body.refuse("env", "is larger than 64 KiB");
}

// Whether a field of two possible words has the second.
bool is_second_choice(const json_fields& body, std::string_view name, std::string_view first,
                      std::string_view second) {
    const std::string given = body.has_text(name) ? body.required_text(name) : "";
    if (text::equal_ignoring_case(given, second)) return true;
    if (!text::equal_ignoring_case(given, first))
        body.refuse(name, text::cat("must be \"", first, "\" or \"", second, "\"; nothing else is enforced"));
    return false;
}

enum class shown_to : std::uint8_t { creator, list, inspector };

void write_member(std::string& out, const sandbox::member& who, const token_host& host, shown_to reader,
                  const sandbox::usage& used = {}) {
    const sandbox::settings& chosen = *who.chosen;
    text::json_object item{out};
    item.add("confinement", host.parent->host().landlock_abi > 0 ? "landlock" : "uid-only");
    if (reader != shown_to::creator) item.add("created_at_ms", unix_milliseconds(who.created_at));
    item.add("from", chosen.from).add("home", who.home()).add("id", who.id);
    if (reader == shown_to::inspector) item.add("idle_timeout_secs", chosen.idle_timeout_secs);
    item.add("listen", chosen.listen);
    if (reader == shown_to::inspector)
        item.add("max_mem_mb", chosen.max_mem_mb).add("max_procs", chosen.max_procs);
    item.add("network", name_of(chosen.network))
        .add("read_paths", chosen.read_paths)
        .add("shared_tmp", chosen.shared_tmp);
    if (reader == shown_to::creator) item.add("token", who.token);
    item.add("uid", who.uid);
    if (reader == shown_to::inspector) {
        text::json_object{item.key("usage")}
            .add("cpu_ms", used.cpu.count())
            .add("memory_bytes", used.memory_bytes)
            .add("processes", used.processes)
            .close();
    }
    item.add("view", chosen.private_view ? "private" : "shared").add("writable", chosen.writable).close();
}

const sandbox::member& require(const std::shared_ptr<sandbox::member>& who, std::string_view id) {
    if (!who) sys::fail(sys::cause::not_found, "no such sandbox: " + text::quoted(id));
    return *who;
}

}  // namespace

std::string_view name_of(confine::network_access network) noexcept {
    return network == confine::network_access::none ? "none" : "all";
}

sandbox::settings parse_settings(const json_fields& body, sandbox::settings base) {
    body.allow_only({"count", "env", "from", "idle_timeout_secs", "listen", "max_mem_mb", "max_procs",
                     "network", "read_paths", "shared_tmp", "view", "writable"});
    parse_environment(body, base.env);
    base.max_procs = body.count("max_procs", 1, 4096).value_or(base.max_procs);
    base.max_mem_mb = body.count("max_mem_mb", 1, 1 << 20).value_or(base.max_mem_mb);
    base.idle_timeout_secs =
        body.count("idle_timeout_secs", 0, 1'000'000'000).value_or(base.idle_timeout_secs);
    base.from = body.text("from");
    base.shared_tmp = body.flag("shared_tmp").value_or(base.shared_tmp);
    base.listen = body.flag("listen").value_or(base.listen);
    if (body.has("network"))
        base.network = is_second_choice(body, "network", "all", "none") ? confine::network_access::none
                                                                        : confine::network_access::all;
    if (body.has("view")) base.private_view = is_second_choice(body, "view", "shared", "private");
    if (!base.private_view) base.writable.clear();  // Inherited with a view that is no longer wanted.
    parse_paths(body, "read_paths", base.read_paths);
    parse_paths(body, "writable", base.writable);
    return base;
}

task<> create_sandboxes(call& current) {
    sandbox::pool& pool = *current.host.pool;
    const json_fields body = co_await read_json(current.request);
    const std::size_t count = body.count("count", 1, most_in_one_create).value_or(1);
    const auto from = body.text("from");
    const io::deadline slow_from = io::after(1s);
    const auto made = co_await pool.create(
        parse_settings(body, from ? *require(pool.find(*from), *from).chosen : pool.options().defaults),
        count);
    // Nobody would know of them. A quick create is exempt: some clients close their side once they have sent.
    if (io::clock::now() > slow_from && current.request.client_has_left()) {
        co_await pool.remove(made, process::exit_reason::killed);
        sys::fail(sys::cause::disconnected, "the client has gone");
    }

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
    std::string out;
    text::json_object{out}.add("deleted", count).close();
    co_await current.request.respond(out);
}

task<> get_sandbox(call& current) {
    const sandbox::member& who = require(current.member, current.captured[0]);
    const sandbox::usage used = co_await sandbox::measure(who);
    std::string out;
    write_member(out, who, current.host, shown_to::inspector, used);
    co_await current.request.respond(out);
}

task<> get_sandbox_token(call& current) {
    const sandbox::member& who = require(current.member, current.captured[0]);
    std::string out;
    text::json_object{out}.add("id", who.id).add("token", who.token).close();
    co_await current.request.respond(out);
}

task<> delete_sandbox(call& current) {
    co_await current.host.pool->remove(current.member, process::exit_reason::killed);
    std::string out;
    text::json_object{out}.add("deleted", true).add("id", current.member->id).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api

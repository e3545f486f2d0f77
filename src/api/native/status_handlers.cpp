#include "sbx/api/native/create_fields.hpp"
#include "sbx/api/native/handlers.hpp"
#include "sbx/api/openapi.hpp"
#include "sbx/confine/landlock.hpp"
#include "sbx/text/json_writer.hpp"

#include <algorithm>

namespace sbx::api {
namespace {

constexpr int protocol_version = 3;

std::vector<std::string> capabilities_of(const token_host& host) {
    std::vector<std::string> names{"archive",      "exit_record", "ids", "links",    "network_allowlist",
                                   "network_none", "output",      "pty", "sessions", "stdin"};
    if (host.pool != nullptr) {
        names.insert(names.end(),
                     {"from", "images", "listen", "private_view", "read_paths", "shared_tmp", "writable"});
    } else if (sandbox::can_change_user()) {
        names.emplace_back("user");
    }
    std::erase_if(names, [&](const std::string& name) { return host.unavailable.contains(name); });
    std::ranges::sort(names);
    return names;
}

std::size_t count_sandboxes(const token_host& host) {
    return host.pool != nullptr ? host.pool->all().size() : 0;
}

std::string health_details(const token_host& host) {
    std::string out;
    const int abi = host.parent->host().landlock_abi;
    const sandbox::pool* pool = host.pool;
    text::json_object health{out};
    health.add("auth", host.token ? "required" : "disabled").add("capabilities", capabilities_of(host));
    health.key("landlock") += text::json_of("abi", abi, "features", confine::landlock::feature_names(abi));
    health.add("mode", pool != nullptr ? "host" : "dedicated")
        .add("network", text::raw_json{json_of(host.network)})
        .add("protocol", protocol_version)
        .add("sandboxes", count_sandboxes(host))
        .add("status", "ok");
    if (pool != nullptr || !host.unavailable.empty()) {
        text::json_object reasons{health.key("unavailable")};
        for (const auto& [name, reason] : host.unavailable) reasons.add(name, reason);
        reasons.close();
    }
    health.add("uptime_ms", (io::clock::now() - host.started_at) / 1ms).add("version", SBX_VERSION).close();
    return out;
}

}  // namespace

task<> get_health(call& current) {
    co_await current.request.respond(current.holds_server_token
                                         ? health_details(current.host)
                                         : text::json_of("protocol", protocol_version, "status", "ok"));
}

task<> get_metrics(call& current) {
    const token_host& host = current.host;
    const process::command_totals& commands = host.parent->totals;
    text::metrics_page page;
    page.counter("sbx_requests_total", "Requests answered, by status code.", "code", host.traffic->by_status);
    page.gauge("sbx_connections", "Open client connections.", host.traffic->connections);
    page.counter("sbx_commands_total", "Commands that have ended, by reason.", "reason", commands.by_reason);
    page.gauge("sbx_commands_running", "Commands that have not ended.", commands.running);
    page.histogram("sbx_command_duration_seconds", "How long commands ran.", commands.durations);
    page.gauge("sbx_sandboxes", "Sandboxes in the pool.", count_sandboxes(host));
    page.gauge("sbx_sandbox_capacity", "The most sandboxes that the pool holds.",
               host.pool != nullptr ? host.pool->options().capacity : 0);
    page.gauge("sbx_kept_output_bytes", "Memory held by kept output.", host.parent->budget.used());
    page.gauge("sbx_output_budget_bytes", "The most memory that kept output may hold.",
               host.parent->budget.limit());
    page.gauge("sbx_memory_held_bytes", "Memory held by bodies and answers.", host.parent->memory->used);
    page.gauge("sbx_memory_budget_bytes", "The memory that those may hold.", host.parent->memory->limit);
    co_await current.request.respond(page.text(), text::metrics_page::content_type);
}

task<> get_openapi(call& current) {
    co_await current.request.respond(openapi_document(current.host.pool != nullptr ? "pool" : "dedicated"));
}

}  // namespace sbx::api

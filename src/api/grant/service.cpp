#include "sbx/api/grant/service.hpp"

#include "sbx/api/open_access.hpp"
#include "sbx/api/openapi.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

task<> get_healthz(grant_call& current) {
    co_await current.request.respond(
        text::json_of("service", "hunjing-sandbox", "status", "ok", "version", SBX_VERSION));
}

task<> get_grant_metrics(grant_call& current) {
    const grant_host& host = current.host;
    text::metrics_page page;
    page.counter("sandbox_exec_total", "Buffered runs, by outcome.", "outcome", host.buffered_runs);
    page.counter("sandbox_stream_total", "Streamed runs, by outcome.", "outcome", host.streamed_runs);
    page.histogram("sandbox_exec_duration_seconds", "How long runs took.", host.durations);
    page.gauge("sandbox_concurrent", "Slots in use.", host.runs.size());
    page.gauge("sandbox_concurrent_limit", "Slots in all.", host.options.max_concurrent);
    page.counter("sandbox_auth_secret_used", "Grants verified, by the secret that signed them.", "slot",
                 host.secrets_used);
    page.gauge("sandbox_auth_enabled", "1 if grants are required.", host.options.secrets.empty() ? 0 : 1);
    co_await current.request.respond(page.text(), text::metrics_page::content_type);
}

task<> get_grant_openapi(grant_call& current) {
    co_await current.request.respond(openapi_document("grant"));
}

constexpr grant_route routes[] = {
    {{"POST", "/v1/exec"}, grant_audience::grant_holder, run_granted},
    {{"POST", "/v1/exec/stream"}, grant_audience::grant_holder, stream_granted},
    {{"POST", "/v1/cancel"}, grant_audience::grant_holder, cancel_granted},
    {{"POST", "/v1/file/read"}, grant_audience::grant_holder, read_granted},
    {{"POST", "/v1/file/write"}, grant_audience::grant_holder, write_granted},
    {{"POST", "/v1/file/list"}, grant_audience::grant_holder, list_granted},
    {{"POST", "/v1/file/stat"}, grant_audience::grant_holder, stat_granted},
    {{"GET", "/healthz"}, grant_audience::anyone, get_healthz},
    {{"GET", "/metrics"}, grant_audience::anyone, get_grant_metrics},
    {{"GET", "/openapi.json"}, grant_audience::anyone, get_grant_openapi},
};

claims authenticate(http::exchange& request, grant_host& host) {
    const auto grant = request.bearer_token();
    if (!grant)
        sys::fail(sys::cause::unauthorized,
                  "the grant is missing; send it as 'Authorization: Bearer <grant>'");
    auth::opened_grant opened = auth::open_grant(*grant, host.options.secrets);
    claims granted = parse_claims(std::move(opened.payload), unix_seconds_now(), host.options.ttl_seconds);
    host.secrets_used.count(opened.secret_index == 0 ? "primary" : "previous");
    request.note_authenticated();
    return granted;
}

}  // namespace

std::span<const grant_route> grant_routes() noexcept {
    return routes;
}

void grant_call::require_binding(const std::optional<std::string>& claimed, const std::string& actual) const {
    if (granted.fields && claimed != actual)
        sys::fail(sys::cause::unauthorized,
                  "the grant's hash does not match this request, whose hash is " + actual);
}

task<> grant_call::require_input(const json_fields& body, std::string (*hash_of)(const json_fields&)) const {
    if (!granted.fields) co_return;
    std::string actual;
    co_await body.examine([&] { actual = hash_of(body); });
    if (!granted.input_hash) {
        host.pins.pin(granted.payload, granted.expires, actual, unix_seconds_now());
    } else if (granted.input_hash != actual) {
        sys::fail(sys::cause::unauthorized,
                  "the grant's input_hash does not match this request, whose input_hash is " + actual);
    }
}

void grant_call::audit(std::string_view action, std::string_view outcome, std::string_view trace_id) const {
    if (!log::enabled(log::level::info)) return;
    std::string line = "audit ";
    text::json_object entry{line};
    const auto add_claim = [&](std::string_view name) {
        entry.key(name) += granted.fields ? granted.fields->canonical(name) : "null";
    };
    entry.add("action", action);
    add_claim("character_id");
    if (!outcome.empty()) entry.add("outcome", outcome);
    if (!trace_id.empty()) entry.add("request_trace_id", trace_id);
    for (const std::string_view name : {"risk_level", "run_id", "tool", "trace_id"}) add_claim(name);
    entry.close();
    log::write(log::level::info, std::move(line));
}

task<> grant_service::handle(http::exchange& request) {
    const bool needs_grants = !host_.options.secrets.empty();
    if (!needs_grants) {
        refuse_web_pages(request, host_.on_loopback);
        request.note_authenticated();
    }
    http::route_search search{request};
    const grant_route* chosen = search.find(grant_routes(), request.path());
    if (chosen == nullptr) search.give_up();
    grant_call current{request, host_,
                       needs_grants && chosen->allowed == grant_audience::grant_holder
                           ? authenticate(request, host_)
                           : claims{}};
    co_await chosen->handle(current);
}

http::refusal grant_service::describe(const sys::failure& error) const {
    const auto [status, code] = [kind = error.kind()]() -> std::pair<int, std::string_view> {
        switch (kind) {
            case sys::cause::unauthorized: return {401, "sandbox_unauthorized"};
            case sys::cause::not_found: return {404, "not_found"};
            case sys::cause::conflict: return {400, "bad_request"};
            case sys::cause::cannot_start: return {500, "exec_failed"};
            case sys::cause::exhausted:
            case sys::cause::no_space: return {503, "service_unavailable"};
            case sys::cause::internal: return {500, "internal_error"};
            default: return {http::usual_error_for(kind).status, "bad_request"};
        }
    }();
    http::refusal told{status, {}};
    text::json_object answer{told.body};
    // Outside the error object, whose keys clients pass to a constructor.
    if (const std::string_view name = sys::errno_name(error.error_number()); !name.empty())
        answer.add("errno", name);
    answer.key("error") += text::json_of("code", code, "message", std::string_view{error.what()});
    answer.close();
    return told;
}

}  // namespace sbx::api

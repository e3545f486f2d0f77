#include "sbx/api/native/service.hpp"

#include "sbx/api/native/handlers.hpp"
#include "sbx/api/open_access.hpp"
#include "sbx/auth/crypto.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

// Who is asking, and about which sandbox.
struct caller {
    bool holds_server_token = false;
    bool holds_sandbox_token = false;
    std::shared_ptr<sandbox::member> member;
    std::optional<std::string_view> path_in_sandbox;

    bool belongs_to(audience allowed) const noexcept {
        switch (allowed) {
            case audience::anyone: return true;
            case audience::server_token: return holds_server_token;
            case audience::sandbox_token: return holds_sandbox_token;
            case audience::either_token: return holds_server_token || holds_sandbox_token;
        }
        return false;
    }
};

caller identify(const http::exchange& request, const token_host& host) {
    if (!host.token) refuse_web_pages(request, host.on_loopback);
    // The real client sends both headers, and its bearer is not ours.
    const auto own_header = request.field("X-Sandbox-Token");
    const std::string_view given = own_header ? *own_header : request.bearer_token().value_or("");
    caller who{.holds_server_token = !host.token || auth::same_secret(given, *host.token)};
    http::captures found;
    if (host.pool == nullptr) {
        who.holds_sandbox_token = who.holds_server_token;
        if (http::matches("/v1/{rest}", request.path(), found)) who.path_in_sandbox = found[0];
    } else if (http::matches("/v1/sandboxes/{sandbox}/{rest}", request.path(), found)) {
        who.member = host.pool->find(found[0]);
        who.holds_sandbox_token = who.member && (!host.token || auth::same_secret(given, who.member->token));
        who.path_in_sandbox = found[1];
    }
    return who;
}

const route& choose_route(http::route_search& search, const http::exchange& request, const caller& who,
                          const token_host& host) {
    const route* chosen = who.path_in_sandbox ? search.find(sandbox_routes(), *who.path_in_sandbox) : nullptr;
    if (chosen == nullptr) chosen = search.find(server_routes(), request.path());
    if (chosen == nullptr && host.pool != nullptr) chosen = search.find(pool_routes(), request.path());
    // Without a token, nobody learns even which routes there are.
    if (!who.belongs_to(chosen != nullptr ? chosen->allowed : audience::either_token)) {
        sys::fail(sys::cause::unauthorized,
                  who.holds_server_token ? "this route needs the token of an existing sandbox, not the host's"
                  : who.holds_sandbox_token ? "this route needs the host's token, not a sandbox's"
                                            : "the token is missing or wrong; send it in X-Sandbox-Token");
    }
    if (chosen == nullptr) search.give_up();
    return *chosen;
}

// Ignoring either would do something other than what was asked, and answer 200.
void refuse_unknown_options(const call& current, const route& chosen) {
    if (chosen.parameters == passed_on) return;
    current.query.allow_only(chosen.parameters);
    if (current.request.field("Content-Range"))
        sys::fail_invalid(
            "Content-Range is not supported; to write a part of a file, use the parameter 'offset'");
}

}  // namespace

task<> token_service::handle(http::exchange& request) {
    if (auto at = host_.links->match(request.field("Host").value_or("")))
        co_return co_await serve_preview(request, host_, *std::move(at));
    const caller who = identify(request, host_);
    if (who.belongs_to(audience::either_token)) request.note_authenticated();
    http::route_search search{request};
    const route& chosen = choose_route(search, request, who, host_);
    call current{request,
                 host_,
                 http::query{request.raw_query()},
                 search.found,
                 who.holds_server_token,
                 who.member,
                 who.member ? who.member->box : host_.dedicated,
                 std::nullopt};
    refuse_unknown_options(current, chosen);

    // Watching a sandbox, or deleting it, is not work in it.
    std::optional<sandbox::sandbox::lease> at_work;
    if (chosen.allowed == audience::sandbox_token && chosen.at.pattern != sandbox_pattern) {
        at_work.emplace(current.box, [&request] { request.cancel(sandbox::deleted()); });
        request.charge_to(current.box->memory());
    }
    co_await chosen.handle(current);
}

std::string error_json(const sys::failure& error) {
    std::string out;
    text::json_object answer{out};
    answer.add("code", http::usual_error_for(error.kind()).code);
    if (const std::string_view name = sys::errno_name(error.error_number()); !name.empty())
        answer.add("errno", name);
    answer.add("error", std::string_view{error.what()}).close();
    return out;
}

http::refusal token_service::describe(const sys::failure& error) const {
    return {http::usual_error_for(error.kind()).status, error_json(error)};
}

}  // namespace sbx::api

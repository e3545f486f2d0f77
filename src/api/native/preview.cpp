// Requests to a link's host.
#include "sbx/api/native/handlers.hpp"
#include "sbx/api/native/preview_fields.hpp"
#include "sbx/auth/crypto.hpp"
#include "sbx/http/relay.hpp"
#include "sbx/sandbox/ports.hpp"

#include <ranges>

namespace sbx::api {
namespace {

using std::chrono::system_clock;

[[noreturn]] void refuse_preview(const char* why) {
    sys::fail(sys::cause::unauthorized, why);
}

task<> fail_at(system_clock::time_point expiry) {
    co_await io::sleep_for(expiry - system_clock::now());
    refuse_preview("the link has expired");
}

class preview {
public:
    preview(http::exchange& request, const token_host& host, preview_host at)
        : request_{request}, host_{host}, at_{std::move(at)},
          site_{at_.port, std::string{host.links->domain().scheme()},
                std::string{request.field("Host").value_or("")}, host.links->origin_of(at_)} {
        if (const auto member = host.pool != nullptr ? host.pool->find(at_.sandbox_id) : nullptr) {
            box_ = member->box;
            token_ = member->token;
        } else if (host.pool == nullptr && at_.sandbox_id == host.links->own_id() && at_.port != host.port) {
            box_ = host.dedicated;
            token_ = host.token;
        }
    }

    task<> serve() {
        // A stranger learns nothing of which sandboxes there are.
        if (!box_ || at_.port == 0) refuse_preview(no_link);
        std::vector<std::string> links;
        const std::string target = target_without(links);
        if (!links.empty()) co_return co_await open_link(links, target);
        if (is_token(request_.field("X-Sandbox-Token")) || is_token(request_.bearer_token()))
            co_return co_await relay(target);
        const auto [value, expiry] = latest_of(link_cookies(request_.request(), site_));
        if (is_from_another_page(request_.request(), site_))
            refuse_preview("the request comes from a page with another Origin");
        co_await io::alongside(relay(target), fail_at(expiry));
    }

private:
    static constexpr const char* no_link = "this host needs a link to it, or the sandbox's token";

    bool is_token(std::optional<std::string_view> given) const {
        return given && token_ && auth::same_secret(*given, *token_);
    }

    // The rest stays as it was sent.
    std::string target_without(std::vector<std::string>& links) const {
        const std::string path{request_.path().empty() ? "/" : request_.path()};
        const std::string prefix = fmt::format("{}=", link_parameter);
        std::vector<std::string> kept;
        for (std::string_view rest = request_.raw_query().substr(request_.raw_query().empty() ? 0 : 1);
             !rest.empty();) {
            const std::string_view pair = text::take_until(rest, '&');
            pair.starts_with(prefix) ? links.emplace_back(pair.substr(prefix.size()))
                                     : kept.emplace_back(pair);
        }
        if (links.empty()) return fmt::format("{}{}", path, request_.raw_query());
        return kept.empty() ? path : fmt::format("{}?{}", path, text::join(kept, "&"));
    }

    // Refuses the request unless one of them is valid now.
    std::pair<std::string, std::chrono::sys_seconds> latest_of(const std::vector<std::string>& values) const {
        constexpr std::size_t max_tried = 200;  // More than a browser keeps for one host.
        std::optional<std::pair<std::string, std::chrono::sys_seconds>> latest;
        for (const std::string& value : values | std::views::take(max_tried)) {
            const auto expiry = host_.links->expiry_of(at_, value);
            if (expiry && (!latest || *expiry > latest->second)) latest = {value, *expiry};
        }
        if (!latest) refuse_preview(no_link);
        if (latest->second <= system_clock::now()) refuse_preview("the link has expired");
        return *latest;
    }

    task<> open_link(const std::vector<std::string>& links, const std::string& target) {
        const auto [value, expiry] = latest_of(links);
        request_.add_field("Set-Cookie",
                           fmt::format("{}={}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
                                       site_.cookie_name(), value,
                                       std::max<std::int64_t>((expiry - system_clock::now()) / 1s, 1),
                                       host_.links->domain().has_tls ? "; Secure" : ""));
        // Whole, because a path that starts with two slashes would name another host.
        request_.add_field("Location", site_.origin() + (target.starts_with('/') ? target : "/"));
        request_.add_field("Cache-Control", "no-store");
        co_await request_.respond("", "text/plain", 302);
    }

    task<> relay(std::string target) {
        request_.note_authenticated();
        const sandbox::sandbox::lease at_work{box_, [this] { request_.cancel(sandbox::deleted()); }};
        const auto bearer = request_.bearer_token();
        const bool bearer_is_ours =
            is_token(bearer) || (bearer && host_.token && auth::same_secret(*bearer, *host_.token));
        http::relay to_app{request_,
                           {.key = fmt::format("{}:{}", at_.sandbox_id, at_.port),
                            .target = std::move(target),
                            .connect = [this] { return sandbox::connect_to_port(*box_, at_.port); },
                            .edit_request =
                                [&](http::head& sent) {
                                    if (bearer_is_ours) sent.remove("Authorization");
                                    edit_for_app(sent, site_);
                                },
                            .edit_answer = [this](http::head& answer) { edit_for_browser(answer, site_); }}};
        co_await to_app.run();
    }

    http::exchange& request_;
    const token_host& host_;
    preview_host at_;
    preview_site site_;
    std::shared_ptr<sandbox::sandbox> box_;
    std::optional<std::string> token_;
};

}  // namespace

task<> serve_preview(http::exchange& request, const token_host& host, preview_host at) {
    co_await preview{request, host, std::move(at)}.serve();
}

}  // namespace sbx::api

#pragma once

#include "sbx/api/native/links.hpp"
#include "sbx/http/router.hpp"
#include "sbx/http/server.hpp"
#include "sbx/sandbox/pool.hpp"

#include <memory>
#include <optional>
#include <span>
#include <string>

// Dedicated and pool mode: the same routes for a sandbox, behind tokens.
namespace sbx::api {

// Exactly one of `dedicated` and `pool` is set.
struct token_host {
    std::optional<std::string> token;  // None: authentication is off.
    bool on_loopback = false;
    std::shared_ptr<sandbox::sandbox> dedicated;
    sandbox::pool* pool = nullptr;
    const process::supervisor* parent = nullptr;
    const http::traffic* traffic = nullptr;
    const link_signer* links = nullptr;
    std::uint16_t port = 0;
    sandbox::network_choice network;  // The dedicated sandbox's, or the pool's default.
    sandbox::obstacles unavailable;
    io::deadline started_at = io::clock::now();
};

// What a handler is given.
struct call {
    http::exchange& request;
    const token_host& host;
    http::query query;
    http::captures captured;
    bool holds_server_token;
    std::shared_ptr<sandbox::member> member;  // In pool mode, the one that the path names.
    std::shared_ptr<sandbox::sandbox> box;
    std::optional<files::root> view;  // Of a private view or of `?user=`, once a file has been named.
};

enum class audience : std::uint8_t { anyone, server_token, sandbox_token, either_token };

struct route {
    http::endpoint at;
    audience allowed;
    task<> (*handle)(call&);
    std::string_view parameters;  // Those of its query, with spaces between. Any other is refused.
};

// For a route whose query and fields are a backend's business.
inline constexpr std::string_view passed_on = "*";

inline constexpr std::string_view sandbox_pattern = "/v1/sandboxes/{sandbox}";

std::span<const route> server_routes() noexcept;
std::span<const route> pool_routes() noexcept;

// Below `/v1` in dedicated mode, and below `sandbox_pattern` in pool mode.
std::span<const route> sandbox_routes() noexcept;

class token_service final : public http::service {
public:
    explicit token_service(token_host host) : host_{std::move(host)} {}

    task<> handle(http::exchange& request) override;
    http::refusal describe(const sys::failure& error) const override;

private:
    token_host host_;
};

}  // namespace sbx::api

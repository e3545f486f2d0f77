#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Links that open one port of one sandbox, at a host name of its own.
namespace sbx::api {

// Of the link's query parameter, and of the cookie that takes its place.
inline constexpr std::string_view link_parameter = "sbx_link";

struct preview_domain {
    bool has_tls = false;
    std::string name;  // In lower case.
    std::string port;  // With its colon, or empty.

    static preview_domain on_localhost(std::uint16_t port);
    static std::optional<preview_domain> parse(std::string_view text);

    std::string_view scheme() const noexcept { return has_tls ? "https" : "http"; }
};

struct preview_host {
    std::uint16_t port = 0;  // 0 if its number is no port.
    std::string sandbox_id;
};

class link_signer {
public:
    // Its key is new, so no earlier link is valid.
    explicit link_signer(preview_domain domain);

    const preview_domain& domain() const noexcept { return domain_; }

    // Stands in for the id of a dedicated server's one sandbox.
    const std::string& own_id() const noexcept { return own_id_; }

    // Takes a request's Host. Its port does not count: forwarding may have changed it.
    std::optional<preview_host> match(std::string_view host) const;

    std::string origin_of(const preview_host& host) const;
    std::string url_for(const preview_host& host, std::chrono::sys_seconds expiry) const;

    // When a link's value expires, or has expired. Nothing unless it was signed for this host.
    std::optional<std::chrono::sys_seconds> expiry_of(const preview_host& host, std::string_view value) const;

private:
    std::string sign(const preview_host& host, std::int64_t expiry) const;

    preview_domain domain_;
    std::string key_;
    std::string own_id_;
};

}  // namespace sbx::api

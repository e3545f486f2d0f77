#include "sbx/api/native/links.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::api {
namespace {

constexpr std::size_t id_digits = 16;

}  // namespace

preview_domain preview_domain::on_localhost(std::uint16_t port) {
    return {false, "localhost", port == 80 ? "" : fmt::format(":{}", port)};
}

std::optional<preview_domain> preview_domain::parse(std::string_view text) {
    const std::string lowered = text::lower_case(text::trim(text));
    std::string_view rest = lowered;
    preview_domain domain{.has_tls = rest.starts_with("https://")};
    for (const std::string_view needless : {"https://", "http://", "*."}) {
        if (rest.starts_with(needless)) rest.remove_prefix(needless.size());
    }
    if (rest.ends_with('/')) rest.remove_suffix(1);
    const bool has_port = rest.contains(':');
    domain.name = text::take_until(rest, ':');
    if (domain.name.ends_with('.')) domain.name.pop_back();
    const std::uint16_t port = text::parse_integer<std::uint16_t>(rest).value_or(0);
    // Below an address there are no names.
    const bool is_name =
        domain.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == domain.name.npos &&
        domain.name.find_first_not_of("0123456789.") != domain.name.npos &&
        !fmt::format(".{}.", domain.name).contains("..");
    if (!is_name || (has_port && port == 0)) return std::nullopt;
    if (has_port && port != (domain.has_tls ? 443 : 80)) domain.port = fmt::format(":{}", port);
    return domain;
}

link_signer::link_signer(preview_domain domain)
    : domain_{std::move(domain)}, key_{sys::random_hex(64)}, own_id_{sys::random_hex(id_digits)} {}

std::optional<preview_host> link_signer::match(std::string_view host) const {
    std::string_view name = text::take_until(host, ':');
    if (name.ends_with('.')) name.remove_suffix(1);
    std::string_view id = text::take_until(name, '.');
    const std::string_view port = text::take_until(id, '-');
    const bool fits = id.size() == id_digits && id.find_first_not_of("0123456789abcdefABCDEF") == id.npos &&
                      !port.empty() && port.find_first_not_of("0123456789") == port.npos;
    if (!fits || !text::equal_ignoring_case(name, domain_.name)) return std::nullopt;
    return preview_host{text::parse_integer<std::uint16_t>(port).value_or(0), text::lower_case(id)};
}

std::string link_signer::origin_of(const preview_host& host) const {
    return fmt::format("{}://{}-{}.{}{}", domain_.scheme(), host.port, host.sandbox_id, domain_.name,
                       domain_.port);
}

std::string link_signer::sign(const preview_host& host, std::int64_t expiry) const {
    return fmt::format(
        "{}.{}", expiry,
        text::to_hex(auth::hmac_sha256(key_, fmt::format("{}-{}-{}", host.port, host.sandbox_id, expiry))));
}

std::string link_signer::url_for(const preview_host& host, std::chrono::sys_seconds expiry) const {
    return fmt::format("{}/?{}={}", origin_of(host), link_parameter,
                       sign(host, expiry.time_since_epoch().count()));
}

std::optional<std::chrono::sys_seconds> link_signer::expiry_of(const preview_host& host,
                                                               std::string_view value) const {
    const auto expiry = text::parse_integer<std::int64_t>(value.substr(0, value.find('.')));
    if (!expiry || !auth::same_secret(value, sign(host, *expiry))) return std::nullopt;
    return std::chrono::sys_seconds{std::chrono::seconds{*expiry}};
}

}  // namespace sbx::api

// The allowlist's rules and targets, and what a link's host reads of requests and answers.

#include "sbx/api/native/links.hpp"
#include "sbx/api/native/preview_fields.hpp"
#include "sbx/sandbox/allowlist.hpp"
#include "sbx/text/strings.hpp"

#include "support/target.hpp"

#include <arpa/inet.h>

namespace sbx::test {
namespace {

void check_allowlist(std::string_view rule, std::string_view authority) {
    const auto list = unless_refused([&] { return sandbox::allowlist{{std::string{rule}}}; });
    const auto wanted = unless_refused([&] { return sandbox::egress_target::parse(authority, 80); });
    if (!wanted) return;
    const auto again = sandbox::egress_target::parse(wanted->shown());
    require(again.host == wanted->host && again.number == wanted->number && again.port == wanted->port);
    // The resolver must not find a number in what was taken for a name.
    in6_addr number{};
    require(wanted->number || (::inet_aton(wanted->host.c_str(), reinterpret_cast<in_addr*>(&number)) == 0 &&
                               ::inet_pton(AF_INET6, wanted->host.c_str(), &number) == 0));
    if (!list) return;
    const io::address found = wanted->number.value_or(io::asio::ip::address_v4::loopback());
    const bool is_allowed = list->allows(*wanted, found, sandbox::whose::anothers);
    require(!is_allowed || list->may_allow(*wanted));
    require(!is_allowed || wanted->number);  // For a name at the loopback, one rule is never enough.
}

void check_links(std::string_view first, std::string_view second) {
    static const api::link_signer signer{api::preview_domain::on_localhost(80)};
    if (const auto host = signer.match(first)) {
        require(host->sandbox_id.size() == 16 && !signer.expiry_of(*host, second));
        require(signer.match(signer.origin_of(*host).substr(7)).value().port == host->port);
    }
    if (const auto domain = api::preview_domain::parse(first))
        require(
            api::link_signer{*domain}.match("1-0123456789abcdef." + domain->name + domain->port).has_value());

    const api::preview_site site{3000, "http", "app.localhost", "http://app.localhost"};
    http::head request{.fields = {{"Cookie", std::string{first}}, {"cookie", std::string{second}}}};
    api::edit_for_app(request, site);
    require(api::link_cookies(request, site).empty());
    http::head answer{.fields = {{"Set-Cookie", std::string{first}}, {"Location", std::string{second}}}};
    api::edit_for_browser(answer, site);
    require(!text::lower_case(answer.find("Set-Cookie").value_or("")).contains("; domain="));
    require(!answer.find("Location").value().starts_with("http://localhost:3000/"));
}

}  // namespace

void fuzz(std::string_view input) {
    const std::string_view first = text::take_until(input, '\n');
    check_allowlist(first, input);
    check_links(first, input);
}

}  // namespace sbx::test

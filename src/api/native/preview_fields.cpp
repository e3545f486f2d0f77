#include "sbx/api/native/preview_fields.hpp"

#include "sbx/api/native/links.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::api {
namespace {

// Of a cookie, or of one of its attributes.
std::string_view name_in(std::string_view pair) {
    return text::trim(pair.substr(0, pair.find('=')));
}

bool is_our_cookie(std::string_view pair) {
    // A cookie with no name is sent back as its value alone.
    if (name_in(pair).empty() && pair.contains('=')) pair.remove_prefix(pair.find('=') + 1);
    const std::string_view name = name_in(pair);
    return name == link_parameter || name == fmt::format("__Host-{}", link_parameter);
}

std::vector<std::string> cookies_of(const http::head& request) {
    std::string joined;
    for (const http::field& one : request.fields) {
        if (text::equal_ignoring_case(one.name, "Cookie")) joined.append(one.value) += ';';
    }
    return text::split_list(joined, ';');
}

std::string without_domain(std::string_view set_cookie) {
    std::string kept{text::take_until(set_cookie, ';')};
    for (const std::string& attribute : text::split_list(set_cookie, ';')) {
        if (!text::equal_ignoring_case(name_in(attribute), "Domain")) kept.append("; ") += attribute;
    }
    return kept;
}

std::string turned_back(std::string location, const preview_site& site) {
    for (const std::string_view scheme : {"http://", "https://", "//"}) {
        if (!text::equal_ignoring_case(std::string_view{location}.substr(0, scheme.size()), scheme)) continue;
        const std::size_t end = std::min(location.find_first_of("/?#", scheme.size()), location.size());
        std::string authority = text::lower_case(location.substr(scheme.size(), end - scheme.size()));
        if (!authority.contains(':')) authority += scheme == "https://" ? ":443" : ":80";
        for (const std::string_view name : {"localhost", "127.0.0.1"}) {
            if (authority == fmt::format("{}:{}", name, site.port))
                return location.replace(0, end, site.origin());
        }
    }
    return location;
}

}  // namespace

std::string preview_site::cookie_name() const {
    // Browsers let no other host set a cookie with this prefix.
    return fmt::format("{}{}", scheme == "https" ? "__Host-" : "", link_parameter);
}

bool preview_site::is_own(std::string_view given) const {
    return text::equal_ignoring_case(given, origin()) || text::equal_ignoring_case(given, own_origin);
}

std::vector<std::string> link_cookies(const http::head& request, const preview_site& site) {
    const std::string prefix = site.cookie_name() + '=';
    std::vector<std::string> values;
    for (const std::string& pair : cookies_of(request)) {
        if (pair.starts_with(prefix)) values.push_back(pair.substr(prefix.size()));
    }
    return values;
}

bool is_from_another_page(const http::head& request, const preview_site& site) {
    const std::string_view from = request.find("Sec-Fetch-Site").value_or("none");
    // Under `Referrer-Policy: no-referrer`, a page's own form has the Origin `null`.
    if (const auto origin = request.find("Origin"))
        return !site.is_own(*origin) && (*origin != "null" || from != "same-origin");
    // A plain GET, as for a script or an image, has no Origin.
    return from != "none" && from != "same-origin" && request.find("Sec-Fetch-Mode") != "navigate";
}

void edit_for_app(http::head& request, const preview_site& site) {
    std::vector<std::string> cookies = cookies_of(request);
    if (std::erase_if(cookies, is_our_cookie) > 0) {
        request.remove("Cookie");
        if (!cookies.empty()) request.set("Cookie", text::join(cookies, "; "));
    }
    request.remove("X-Sandbox-Token");
    const std::string local = fmt::format("localhost:{}", site.port);
    request.set("Host", local);
    request.set("X-Forwarded-Host", site.host);
    request.set("X-Forwarded-Proto", site.scheme);
    if (site.is_own(request.find("Origin").value_or(""))) request.set("Origin", "http://" + local);
}

void edit_for_browser(http::head& answer, const preview_site& site) {
    const auto is_named = [](const http::field& one, std::string_view name) {
        return text::equal_ignoring_case(one.name, name);
    };
    std::erase_if(answer.fields, [&](const http::field& one) {
        return is_named(one, "Set-Cookie") && is_our_cookie(one.value);
    });
    // Over plain HTTP, browsers do not say which page wants a script or an image. This makes them drop it.
    answer.set("Cross-Origin-Resource-Policy", "same-origin");
    for (http::field& one : answer.fields) {
        if (is_named(one, "Set-Cookie")) one.value = without_domain(one.value);
        if (is_named(one, "Location")) one.value = turned_back(std::move(one.value), site);
    }
}

}  // namespace sbx::api

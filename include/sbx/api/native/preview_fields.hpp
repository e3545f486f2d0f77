#pragma once

#include "sbx/http/parser.hpp"

#include <string>
#include <vector>

// An app believes that it is at localhost, and a browser that it is at the link's host.
namespace sbx::api {

struct preview_site {
    std::uint16_t port;
    std::string scheme;
    std::string host;        // As the request has it.
    std::string own_origin;  // As its links have it. A front proxy may leave the port out of `host`.

    std::string origin() const { return scheme + "://" + host; }
    std::string cookie_name() const;
    bool is_own(std::string_view origin) const;
};

// Another sandbox's page can plant more of that name, so there may be several.
std::vector<std::string> link_cookies(const http::head& request, const preview_site& site);

// Whether a browser sent it for a page of another origin, other than to go there.
bool is_from_another_page(const http::head& request, const preview_site& site);

void edit_for_app(http::head& request, const preview_site& site);
void edit_for_browser(http::head& answer, const preview_site& site);

}  // namespace sbx::api

#pragma once

#include <string>
#include <string_view>

namespace sbx::api {

// The OpenAPI document of `dedicated`, `pool` or `grant` mode.
std::string openapi_document(std::string_view mode);

}  // namespace sbx::api

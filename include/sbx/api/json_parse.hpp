#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>

namespace sbx::api {

// The only use of the parser, in a file of its own so that it alone is compiled for speed. An empty
// document is `{}`. `what` names the document in errors.
nlohmann::json parse_json(std::string_view document, std::string_view what);

}  // namespace sbx::api

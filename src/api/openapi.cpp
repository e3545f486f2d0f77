#include "sbx/api/openapi.hpp"

#include "sbx/api/json_parse.hpp"

#include <nlohmann/json.hpp>

namespace sbx::api {
namespace {

// One file describes all modes. Two of them use the same path, so `x-modes` says which item each means.
constexpr std::string_view all_modes =
#include "openapi_document.inc"
    ;

}  // namespace

std::string openapi_document(std::string_view mode) {
    using nlohmann::json;
    json document = parse_json(all_modes, "the OpenAPI document");
    const json chosen = document["x-modes"][std::string{mode}];
    for (const auto& [path, name] : chosen["paths"].get_ref<const json::object_t&>()) {
        json& item = document["paths"][path] =
            document["components"]["pathItems"][name.get_ref<const std::string&>()];
        if (path.contains("{sandbox}"))
            item["parameters"].emplace_back()["$ref"] = "#/components/parameters/sandbox";
    }
    document["security"] = chosen["security"];
    document["info"]["version"] = SBX_VERSION;
    document["components"].erase("pathItems");
    document.erase("x-modes");
    return document.dump();
}

}  // namespace sbx::api

#pragma once

#include "sbx/api/json_fields.hpp"
#include "sbx/sandbox/settings.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {

// Each sees all that those before it do.
enum class shown_to : std::uint8_t { creator, list, inspector, nobody };

// Lays a create request's fields over `base`.
sandbox::settings parse_settings(const json_fields& body, sandbox::settings base);
void merge_settings(text::json_object& out, const sandbox::settings& chosen, shown_to reader);

// The field must be there.
sandbox::network_choice parse_network(const json_fields& body, std::string_view name);
std::string json_of(const sandbox::network_choice& network);

}  // namespace sbx::api

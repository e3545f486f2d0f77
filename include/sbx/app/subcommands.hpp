#pragma once

#include "sbx/app/variables.hpp"

#include <span>
#include <string_view>

// Each prints its result, and throws if it fails.
namespace sbx::app {

using arguments = std::span<const std::string_view>;

void print_token(arguments rest, const variables& env);
void print_grant(arguments rest, const variables& env);
task<> print_host_report(const variables& env);
task<> probe_health(const variables& env);

}  // namespace sbx::app

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sbx::confine {

// The directories on a PATH, widened to the installation that each belongs to.
std::vector<std::string> installations_on(std::string_view search_path, std::string_view home);

}  // namespace sbx::confine

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sbx::confine {

// What the programs on a PATH need in order to run. Never the directory above one: that may be an
// application's, or `~/.local`, with secrets in it.
std::vector<std::string> installations_on(std::string_view search_path, std::string_view home);

}  // namespace sbx::confine

#pragma once

#include <map>
#include <span>
#include <string>

namespace sbx::images {

using variable_map = std::map<std::string, std::string, std::less<>>;

// Fills an empty directory with a layer that lies on top of `below`, which come topmost first. It adds these
// variables to /etc/environment, and tells apt and sudo of the proxy, for sudo and su drop the environment.
void make_proxy_layer(const std::string& directory, std::span<const std::string> below, std::string_view url,
                      const variable_map& variables);

}  // namespace sbx::images

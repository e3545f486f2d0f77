#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

namespace sbx::confine {

// Confined commands may read /etc and /run as far as modes allow, and service managers keep a server's
// variables there. Throws if one of those files holds the secret, and `reader` could read it. With no
// `reader`, commands have the server's uid.
void refuse_if_exposed(std::string_view variable, std::string_view secret, std::optional<uid_t> reader);

}  // namespace sbx::confine

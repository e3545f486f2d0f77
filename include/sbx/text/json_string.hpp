#pragma once

#include <string>
#include <string_view>

namespace sbx::text {

// Appends `bytes` as the inside of a JSON string. Invalid UTF-8 becomes U+FFFD. U+0085, U+2028 and
// U+2029 are escaped, because Python's line splitters break on them.
void append_escaped(std::string& out, std::string_view bytes);

}  // namespace sbx::text

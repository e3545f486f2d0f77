#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sbx::text {

// How much of `rest`, which follows a JSON string's opening quote, is the inside of that string.
std::size_t string_length(std::string_view rest) noexcept;

// The text that such an inside stands for; nothing if it is not valid.
std::optional<std::string> unescaped(std::string_view inside);

}  // namespace sbx::text

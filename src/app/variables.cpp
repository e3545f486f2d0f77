#include "sbx/app/variables.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <cstring>

namespace sbx::app {

variables::variables() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
        std::string_view value = *entry;
        const std::string_view name = text::take_until(value, '=');
        if (!name.empty()) values_.emplace(name, value);
    }
}

std::optional<std::string> variables::take_secret(std::string_view name) {
    auto secret = text(name);
    values_.erase(std::string{name});
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (std::string_view{*entry}.starts_with(fmt::format("{}=", name)))
            std::memset(*entry, 0, std::strlen(*entry));
    }
    return secret;
}

std::optional<std::string> variables::text(std::string_view name) const {
    const auto found = values_.find(name);
    // Files of variables often end their lines with CRLF, and secrets with a line break.
    const std::string_view value = found == values_.end() ? "" : text::trim(found->second);
    if (value.empty()) return std::nullopt;
    return std::string{value};
}

void variables::refuse(std::string_view name, std::string_view expected) const {
    sys::fail_invalid(
        fmt::format("{} must be {}, not {}", name, expected, text::quoted(text(name).value_or(""))));
}

std::optional<bool> variables::flag(std::string_view name) const {
    const auto given = text(name);
    const auto value = given.and_then(text::parse_boolean);
    if (given && !value) refuse(name, "1, 0, true or false");
    return value;
}

std::optional<std::uint64_t> variables::count(std::string_view name, std::uint64_t least,
                                              std::uint64_t most) const {
    const auto given = text(name);
    if (!given) return std::nullopt;
    const auto value = text::parse_integer<std::uint64_t>(*given);
    if (!value || *value < least || *value > most)
        refuse(name, fmt::format("a whole number from {} to {}", least, most));
    return value;
}

sandbox::environment variables::select(std::string_view names) const {
    sandbox::environment chosen;
    for (const std::string& name : text::split_list(names, ',')) {
        if (const auto found = values_.find(name); found != values_.end()) chosen.insert(*found);
    }
    return chosen;
}

}  // namespace sbx::app

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::http {

// The parts of a request target, as sent.
struct target {
    std::string_view origin;  // `scheme://authority`, in the absolute form.
    std::string_view path;
    std::string_view query;  // With its `?`, if it has one.

    static target split(std::string_view whole) noexcept;
};

// A parameter that does not parse is an error that names it.
class query {
public:
    explicit query(std::string_view encoded);

    // Refuses a parameter that is given twice, or is not among `known`, which has spaces between its names.
    void allow_only(std::string_view known) const;

    std::optional<std::string> text(std::string_view name) const;
    std::string required(std::string_view name) const;
    std::optional<bool> flag(std::string_view name) const;
    std::optional<std::uint64_t> count(std::string_view name) const;
    std::optional<double> seconds(std::string_view name, int most) const;

private:
    std::vector<std::pair<std::string, std::string>> parameters_;
};

using captures = std::array<std::string_view, 2>;

// In a pattern, `{name}` takes one segment. A final `/{rest}` takes all that is left, its slash included.
bool matches(std::string_view pattern, std::string_view path, captures& found) noexcept;

}  // namespace sbx::http

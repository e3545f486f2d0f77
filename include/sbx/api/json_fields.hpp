#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/sandbox/request.hpp"

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::api {

inline constexpr std::size_t json_body_bytes = 1 << 20;   // Beyond this: 413.
inline constexpr std::size_t exec_body_bytes = 64 << 20;  // Likewise.

// A JSON object from a client. `null` counts as absent, and a value of the wrong type is an error
// that names its field.
class json_fields {
public:
    // An empty document is `{}`. `what` names it in errors.
    static json_fields parse(std::string_view document, std::string_view what = "the request body");

    void allow_only(const std::vector<std::string_view>& names) const;
    [[noreturn]] void refuse(std::string_view name, std::string_view why) const;

    bool has(std::string_view name) const { return find(name) != nullptr; }
    bool has_text(std::string_view name) const;
    bool has_object(std::string_view name) const;

    std::optional<std::string> text(std::string_view name) const;
    std::string required_text(std::string_view name) const;
    // As `text`, but with no copy: the field is left empty.
    std::optional<std::string> take_text(std::string_view name);
    std::optional<bool> flag(std::string_view name) const;
    std::optional<double> number(std::string_view name) const;
    std::optional<std::uint64_t> count(std::string_view name, std::uint64_t least = 0,
                                       std::uint64_t most = INT64_MAX) const;
    std::optional<io::clock::duration> seconds(std::string_view name) const;
    std::optional<json_fields> object(std::string_view name) const;

    // These go to the kernel, so they may hold no NUL.
    std::optional<std::string> c_string(std::string_view name) const;
    std::optional<std::vector<std::string>> c_strings(std::string_view name) const;
    std::optional<sandbox::environment> variables(std::string_view name) const;

    // As Python's `json.dumps` writes it with sorted keys, no spaces and no ASCII escapes.
    std::string canonical(std::string_view name) const;

    // The same for the whole object, without its nulls, and laid over `defaults`.
    std::string canonical(const json_fields* defaults = nullptr) const;

    // Runs a job that takes time in proportion to the document; for a large one, not on the loop.
    task<> examine(std::function<void()> job) const;

private:
    json_fields(std::shared_ptr<nlohmann::json> value, std::string prefix)
        : value_{std::move(value)}, prefix_{std::move(prefix)} {}
    nlohmann::json* find(std::string_view name) const;
    const std::string& without_nul(std::string_view name, const std::string& value) const;

    std::shared_ptr<nlohmann::json> value_;
    std::string prefix_;
    std::size_t document_bytes_ = 0;
};

// Reads and parses a request's body; a large one on a worker.
task<json_fields> read_json(http::exchange& request, std::size_t limit = json_body_bytes);

io::clock::duration from_seconds(double seconds) noexcept;

}  // namespace sbx::api

#include "sbx/api/json_fields.hpp"

#include "sbx/api/json_parse.hpp"
#include "sbx/io/workers.hpp"
#include "sbx/text/strings.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace sbx::api {

using nlohmann::json;

json_fields json_fields::parse(std::string_view document, std::string_view what) {
    auto value = std::make_shared<json>(parse_json(document, what));
    if (!value->is_object())
        sys::fail_invalid(fmt::format("{} must be a JSON object, not {}", what, value->type_name()));
    json_fields fields{std::move(value), ""};
    fields.document_bytes_ = document.size();
    return fields;
}

json* json_fields::find(std::string_view name) const {
    const auto found = value_->find(name);
    return found == value_->end() || found->is_null() ? nullptr : &*found;
}

void json_fields::refuse(std::string_view name, std::string_view why) const {
    sys::fail_invalid(fmt::format("field {} {}", text::quoted(fmt::format("{}{}", prefix_, name)), why));
}

void json_fields::allow_only(const std::vector<std::string_view>& names) const {
    for (const auto& [name, value] : value_->get_ref<const json::object_t&>()) {
        if (!std::ranges::contains(names, name))
            sys::fail_invalid("unknown field " + text::quoted(prefix_ + name));
    }
}

bool json_fields::has_text(std::string_view name) const {
    return has(name) && find(name)->is_string();
}

bool json_fields::has_object(std::string_view name) const {
    return has(name) && find(name)->is_object();
}

std::optional<std::string> json_fields::text(std::string_view name) const {
    if (!has(name)) return std::nullopt;
    if (!has_text(name)) refuse(name, "must be a string");
    return find(name)->get_ref<const std::string&>();
}

std::optional<std::string> json_fields::take_text(std::string_view name) {
    if (!has_text(name)) return text(name);
    return std::exchange(find(name)->get_ref<std::string&>(), {});
}

std::string json_fields::required_text(std::string_view name) const {
    auto value = text(name);
    if (!value) refuse(name, "is required");
    return *std::move(value);
}

std::optional<bool> json_fields::flag(std::string_view name) const {
    const json* value = find(name);
    if (value == nullptr) return std::nullopt;
    if (!value->is_boolean()) refuse(name, "must be true or false");
    return value->get<bool>();
}

std::optional<double> json_fields::number(std::string_view name) const {
    const json* value = find(name);
    if (value == nullptr) return std::nullopt;
    if (!value->is_number()) refuse(name, "must be a number");
    return value->get<double>();
}

std::optional<std::uint64_t> json_fields::count(std::string_view name, std::uint64_t least,
                                                std::uint64_t most) const {
    const json* value = find(name);
    if (value == nullptr) return std::nullopt;
    std::optional<std::uint64_t> whole;
    if (value->is_number_unsigned()) whole = value->get<std::uint64_t>();
    // Python and JavaScript often have 600.0 where they mean 600.
    if (const double real = value->is_number_float() ? value->get<double>() : -1;
        real >= 0 && real < 1e18 && real == std::floor(real)) {
        whole = static_cast<std::uint64_t>(real);
    }
    if (!whole || *whole < least || *whole > most)
        refuse(name, fmt::format("must be a whole number from {} to {}", least, most));
    return whole;
}

std::optional<io::clock::duration> json_fields::seconds(std::string_view name) const {
    const auto value = number(name);
    if (value && *value < 0) refuse(name, "must not be negative");
    return value.transform(from_seconds);
}

std::optional<json_fields> json_fields::object(std::string_view name) const {
    json* const value = find(name);
    if (value == nullptr) return std::nullopt;
    if (!value->is_object()) refuse(name, "must be an object");
    return json_fields{{value_, value}, fmt::format("{}{}.", prefix_, name)};
}

const std::string& json_fields::without_nul(std::string_view name, const std::string& value) const {
    if (value.contains('\0')) refuse(name, "must not hold a NUL character");
    return value;
}

std::optional<std::string> json_fields::c_string(std::string_view name) const {
    auto value = text(name);
    if (value) without_nul(name, *value);
    return value;
}

std::optional<std::vector<std::string>> json_fields::c_strings(std::string_view name) const {
    const json* value = find(name);
    if (value == nullptr) return std::nullopt;
    if (!value->is_array()) refuse(name, "must be an array of strings");
    std::vector<std::string> items;
    for (const json& item : value->get_ref<const json::array_t&>()) {
        if (!item.is_string()) refuse(name, "must be an array of strings");
        items.push_back(without_nul(name, item.get_ref<const std::string&>()));
    }
    return items;
}

std::optional<sandbox::environment> json_fields::variables(std::string_view name) const {
    const auto given = object(name);
    if (!given) return std::nullopt;
    sandbox::environment env;
    for (const auto& [variable, value] : given->value_->get_ref<const json::object_t&>()) {
        if (variable.empty() || variable.contains('=') || variable.contains('\0'))
            given->refuse(variable, "is not a valid variable name");
        if (value.is_structured()) given->refuse(variable, "must be a string, a number or a boolean");
        if (!value.is_null())
            env[variable] = value.is_string()
                                ? given->without_nul(variable, value.get_ref<const std::string&>())
                                : value.dump();
    }
    return env;
}

std::string json_fields::canonical(std::string_view name) const {
    return has(name) ? find(name)->dump() : "null";
}

std::string json_fields::canonical(const json_fields* defaults) const {
    json merged = defaults != nullptr ? *defaults->value_ : json::object();
    for (const auto& [name, value] : value_->get_ref<const json::object_t&>()) {
        if (!value.is_null()) merged[name] = value;
    }
    return merged.dump();
}

task<> json_fields::examine(std::function<void()> job) const {
    return io::compute(document_bytes_, std::move(job));
}

task<json_fields> read_json(http::exchange& request, std::size_t limit) {
    const std::string body = co_await request.read_body(limit);
    std::optional<json_fields> fields;
    co_await io::compute(body.size(), [&] { fields = json_fields::parse(body); });
    co_return std::move(fields).value();
}

io::clock::duration from_seconds(double seconds) noexcept {
    constexpr double thirty_years = 1e9;  // As good as never, and safe to add to a time.
    return std::chrono::duration_cast<io::clock::duration>(
        std::chrono::duration<double>{std::min(seconds, thirty_years)});
}

}  // namespace sbx::api

#pragma once

#include "sbx/text/strings.hpp"

#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::text {

// Text that is JSON already.
struct raw_json {
    std::string_view text;
};

void append_json(std::string& out, std::string_view value);
void append_json(std::string& out, std::span<const std::string> values);
inline void append_json(std::string& out, raw_json value) {
    out += value.text;
}

template <std::integral Number>
void append_json(std::string& out, Number value) {
    if constexpr (std::same_as<Number, bool>) {
        out += value ? "true" : "false";
    } else {
        out += fmt::format_int{value}.c_str();
    }
}

template <class Value>
void append_json(std::string& out, const std::optional<Value>& value) {
    if (value) return append_json(out, *value);
    out += "null";
}

// Writes one compact object straight into a buffer. Keys appear in the order given, and the API's
// are sorted, so callers give them sorted. Keys are the program's own words, and are not escaped.
class json_object {
public:
    explicit json_object(std::string& out) : out_{out} { out_ += '{'; }

    template <class Value>
    json_object& add(std::string_view name, const Value& value, const auto&... more) {
        append_json(key(name), value);
        if constexpr (sizeof...(more) > 0) add(more...);
        return *this;
    }

    // Starts a member whose value the caller appends.
    std::string& key(std::string_view name);
    void close();

    // A member that is written once the keys reach its place. These too are given sorted.
    template <class Value>
    void merge(std::string_view name, const Value& value) {
        append_json(merged_.emplace_back(name, "").second, value);
    }

private:
    std::string& begin_member(std::string_view name);
    void write_merged_before(std::string_view name);

    std::string& out_;
    std::vector<std::pair<std::string_view, std::string>> merged_;
    std::size_t merged_written_ = 0;
    bool empty_ = true;
};

// A whole object, from its keys and values in turn.
std::string json_of(const auto&... members) {
    std::string out;
    json_object{out}.add(members...).close();
    return out;
}

// Appends an array; `write(out, item)` appends one element.
template <class Items, class Write>
void append_json_array(std::string& out, const Items& items, Write write) {
    out += '[';
    for (const auto& item : items) {
        if (out.back() != '[') out += ',';
        write(out, item);
    }
    out += ']';
}

}  // namespace sbx::text

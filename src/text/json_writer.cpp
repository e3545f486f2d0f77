#include "sbx/text/json_writer.hpp"

#include "sbx/text/json_string.hpp"

#include <utility>

namespace sbx::text {

void append_json(std::string& out, std::string_view value) {
    out += '"';
    append_escaped(out, value);
    out += '"';
}

void append_json(std::string& out, std::span<const std::string> values) {
    append_json_array(out, values, [](std::string& to, std::string_view value) { append_json(to, value); });
}

std::string& json_object::key(std::string_view name) {
    append(out_, std::exchange(empty_, false) ? "\"" : ",\"", name, "\":");
    return out_;
}

}  // namespace sbx::text

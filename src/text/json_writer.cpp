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

void json_object::write_merged_before(std::string_view name) {
    for (; merged_written_ < merged_.size() && merged_[merged_written_].first < name; ++merged_written_)
        begin_member(merged_[merged_written_].first) += merged_[merged_written_].second;
}

std::string& json_object::key(std::string_view name) {
    write_merged_before(name);
    return begin_member(name);
}

void json_object::close() {
    write_merged_before("~");
    out_ += '}';
}

std::string& json_object::begin_member(std::string_view name) {
    out_.append(std::exchange(empty_, false) ? "\"" : ",\"").append(name).append("\":");
    return out_;
}

}  // namespace sbx::text

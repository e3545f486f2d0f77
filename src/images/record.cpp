#include "sbx/images/record.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/json_writer.hpp"

#include <nlohmann/json.hpp>

namespace sbx::images {

std::string to_record(const image& one) {
    std::string out;
    text::json_object record{out};
    record.add("created_at_ms", one.created_at_ms, "env", one.config.env, "id", one.id);
    text::append_json_array(record.key("layers"), one.layers, [](std::string& to, const layer_ptr& part) {
        to += text::json_of("digest", part->digest, "directory", part->directory, "size", part->size);
    });
    record.add("name", one.name, "user", one.config.user, "working_dir", one.config.working_directory)
        .close();
    return out + '\n';
}

image from_record(std::string_view record) {
    const auto fields = nlohmann::json::parse(record);
    image one{.name = fields.at("name"),
              .id = fields.at("id"),
              .created_at_ms = fields.at("created_at_ms"),
              .config = {fields.at("env"), fields.at("user"), fields.at("working_dir")}};
    for (const auto& part : fields.at("layers")) {
        const std::string directory = part.at("directory");
        if (directory.empty() || directory.find_first_not_of("0123456789abcdef") != directory.npos)
            sys::fail_invalid(text::quoted(directory) + " is not the name of a layer");
        one.layers.push_back(std::make_shared<layer>(
            layer{directory, part.at("digest"), part.at("size").get<std::uint64_t>()}));
    }
    if (one.layers.empty()) sys::fail_invalid("it names no layer");
    return one;
}

}  // namespace sbx::images

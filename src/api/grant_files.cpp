#include "sbx/api/grant_service.hpp"
#include "sbx/files/listing.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/upload.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

std::string_view kind_of(const sys::file_status& status) {
    return S_ISREG(status.st_mode) ? "file" : S_ISDIR(status.st_mode) ? "dir" : "other";
}

// Runs on a worker, and fills in the answer.
using operation = void (*)(const files::path& where, const json_fields& body, const grant_options& options,
                           text::json_object& answer);

task<> perform(grant_call& current, std::string_view name, operation work,
               std::size_t body_limit = json_body_bytes) {
    const json_fields body = co_await read_json(current.request, body_limit);
    current.require_binding(current.granted.file_op_hash, file_operation_hash(name, body));
    if (name == "write") co_await current.require_input(body, write_input_hash);
    current.audit(name);
    const files::path where{current.host.workspace->root(), body.text("path").value_or(".")};
    std::string out;
    co_await io::offload([&] {
        text::json_object answer{out};
        work(where, body, current.host.options, answer);
        answer.close();
    });
    co_await current.request.respond(out);
}

void read(const files::path& where, const json_fields& body, const grant_options& options,
          text::json_object& answer) {
    body.allow_only({"limit", "offset", "path"});
    const std::uint64_t offset = body.count("offset").value_or(0);
    const std::uint64_t limit = std::min(body.count("limit").value_or(UINT64_MAX), options.max_file_bytes);
    const files::content found = files::read(where, offset, limit, limit);
    std::string& out = answer.key("content_b64") += '"';
    text::append_base64(out, found.bytes, text::base64_style::url_unpadded);
    out += '"';
    answer.add("offset", offset)
        .add("returned", found.length)
        .add("size", found.file_size)
        .add("truncated", offset + found.length < found.file_size);
}

void write(const files::path& where, const json_fields& body, const grant_options& options,
           text::json_object& answer) {
    body.allow_only({"content_b64", "path"});
    const auto bytes = text::from_base64(body.required_text("content_b64"));
    if (!bytes) body.refuse("content_b64", "is not valid base64");
    if (bytes->size() > options.max_file_bytes)
        body.refuse("content_b64",
                    text::cat("holds more than the limit of ", options.max_file_bytes, " bytes"));
    files::write(where, {}, *bytes);
    answer.add("bytes_written", bytes->size());
}

void list(const files::path& where, const json_fields& body, const grant_options& /*options*/,
          text::json_object& answer) {
    body.allow_only({"path"});
    std::string& out = answer.key("entries") += '[';
    const bool is_base = where.names().empty();
    files::list(where, files::reach::one_directory, "",
                [&](std::string_view name, const sys::file_status& status) {
                    if (is_base && name.starts_with(files::reserved_prefix)) return true;
                    if (out.back() != '[') out += ',';
                    text::json_object{out}
                        .add("kind", kind_of(status))
                        .add("name", name)
                        .add("size", status.st_size)
                        .close();
                    return true;
                });
    out += ']';
}

void stat(const files::path& where, const json_fields& body, const grant_options& /*options*/,
          text::json_object& answer) {
    body.allow_only({"path"});
    const auto status = files::describe(where);
    if (!status) sys::fail_with(status.error(), "stat", where.shown());
    answer.add("kind", kind_of(*status))
        .add("modified_unix", status->st_mtim.tv_sec)
        .add("size", status->st_size);
}

}  // namespace

task<> read_granted(grant_call& current) {
    return perform(current, "read", read);
}

task<> write_granted(grant_call& current) {
    // Room for base64 with line breaks, and for a body that is somewhat too large to be told so.
    return perform(current, "write", write, (2 * current.host.options.max_file_bytes) + json_body_bytes);
}

task<> list_granted(grant_call& current) {
    return perform(current, "list", list);
}

task<> stat_granted(grant_call& current) {
    return perform(current, "stat", stat);
}

}  // namespace sbx::api

#include "sbx/api/grant/service.hpp"
#include "sbx/sandbox/file_operations.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

std::string_view kind_of(const sys::file_status& status) {
    return S_ISREG(status.st_mode) ? "file" : S_ISDIR(status.st_mode) ? "dir" : "other";
}

struct file_call {
    sandbox::sandbox& base;
    files::path where;
    const json_fields& body;
    std::uint64_t max_file_bytes;
    text::json_object answer;
};

task<> perform(grant_call& current, std::string_view name, task<> (*operation)(file_call&),
               std::size_t body_limit = json_body_bytes) {
    const json_fields body = co_await read_json(current.request, body_limit);
    current.require_binding(current.granted.file_op_hash, file_operation_hash(name, body));
    if (name == "write") co_await current.require_input(body, write_input_hash);
    current.audit(name);
    sandbox::sandbox& base = current.host.workspace->base();
    std::string out;
    file_call asked{base,
                    {base.root(), body.text("path").value_or(".")},
                    body,
                    current.host.options.max_file_bytes,
                    text::json_object{out}};
    co_await operation(asked);
    asked.answer.close();
    current.request.memory().resize(out.size());
    co_await current.request.respond(out);
}

task<> read(file_call& asked) {
    asked.body.allow_only({"limit", "offset", "path"});
    const std::uint64_t offset = asked.body.count("offset").value_or(0);
    const std::uint64_t limit =
        std::min(asked.body.count("limit").value_or(UINT64_MAX), asked.max_file_bytes);
    co_await asked.base.work([&] {
        const files::content found = files::read(asked.where, offset, limit, limit);
        std::string& out = asked.answer.key("content_b64") += '"';
        text::append_base64(out, found.bytes, text::base64_style::url_unpadded);
        out += '"';
        asked.answer.add("offset", offset)
            .add("returned", found.length)
            .add("size", found.file_size)
            .add("truncated", offset + found.length < found.file_size);
    });
}

task<> write(file_call& asked) {
    asked.body.allow_only({"content_b64", "path"});
    co_await asked.base.work([&] {
        const auto bytes = text::from_base64(asked.body.required_text("content_b64"));
        if (!bytes) asked.body.refuse("content_b64", "is not valid base64");
        if (bytes->size() > asked.max_file_bytes)
            asked.body.refuse("content_b64",
                              fmt::format("holds more than the limit of {} bytes", asked.max_file_bytes));
        files::write(asked.where, {}, *bytes);
        asked.answer.add("bytes_written", bytes->size());
    });
}

task<> list(file_call& asked) {
    asked.body.allow_only({"path"});
    std::string& out = asked.answer.key("entries") += '[';
    const auto add = [&](std::string_view name, const sys::file_status& status) {
        if (asked.where.names().empty() && name.starts_with(files::reserved_prefix)) return true;
        if (out.back() != '[') out += ',';
        out += text::json_of("kind", kind_of(status), "name", name, "size", status.st_size);
        return true;
    };
    // This API has no pages, and a part must not pass for the whole.
    if (co_await sandbox::list_files(asked.base, asked.where, files::reach::one_directory, {}, add)) {
        sys::fail(sys::cause::too_large,
                  fmt::format("cannot list {}: it has more than the limit of {} entries",
                              text::quoted(asked.where.shown()), sandbox::max_page_entries));
    }
    out += ']';
}

task<> stat(file_call& asked) {
    asked.body.allow_only({"path"});
    const sys::file_status status = co_await sandbox::stat_file(asked.base, asked.where);
    asked.answer.add("kind", kind_of(status))
        .add("modified_unix", status.st_mtim.tv_sec)
        .add("size", status.st_size);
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

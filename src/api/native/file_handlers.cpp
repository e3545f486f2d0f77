#include "sbx/api/native/handlers.hpp"
#include "sbx/sandbox/file_operations.hpp"
#include "sbx/text/json_string.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

constexpr std::size_t short_read_bytes = 64 << 10;
constexpr std::uint64_t default_page_entries = 10'000;
constexpr std::size_t usual_entry_bytes = 200;

// Exactly these keys: one more breaks the real client. Spelled out, because a listing writes many.
void write_file_entry(std::string& out, std::string_view directory, std::string_view name,
                      std::string_view path_tail, const sys::file_status& status) {
    const std::int64_t modified_ms = (status.st_mtim.tv_sec * 1000) + (status.st_mtim.tv_nsec / 1'000'000);
    fmt::format_to(std::back_inserter(out), R"({{"mode":"{:o}","mtime_ms":{},"name":")",
                   status.st_mode & 07777, modified_ms);
    text::append_escaped(out, name);
    out += R"(","path":")";
    text::append_escaped(out, directory);
    text::append_escaped(out, path_tail);
    const char* type = S_ISDIR(status.st_mode) ? "dir" : S_ISLNK(status.st_mode) ? "symlink" : "file";
    fmt::format_to(std::back_inserter(out), R"(","size":{},"type":"{}"}})", status.st_size, type);
}

files::write_options parse_write_options(const http::query& query) {
    files::write_options options{.missing = query.flag("mkdir").value_or(true) ? files::parents::make
                                                                               : files::parents::must_exist,
                                 .offset = query.count("offset"),
                                 .truncate_to = query.count("truncate_to")};
    if (const std::string mode = query.text("mode").value_or(""); !mode.empty()) {
        options.mode =
            text::parse_integer<mode_t>(std::string_view{mode}.substr(mode.starts_with("0o") ? 2 : 0), 8);
        if (!options.mode || *options.mode > 07777)
            sys::fail_invalid("parameter 'mode' must be octal, such as 644, not " + text::quoted(mode));
    }
    return options;
}

sandbox::compression named_compression(const call& current) {
    return current.query.flag("gzip").value_or(false) ? sandbox::compression::gzip
                                                      : sandbox::compression::none;
}

task<files::path> named_path(call& current, std::string_view parameter = "path") {
    const std::string text = current.query.required(parameter);
    auto user = current.query.text("user");
    if (user && user->contains('\0')) sys::fail_invalid("parameter 'user' holds a NUL byte");
    if ((user || current.box->keeper().policy().private_view) && !current.view)
        current.view = co_await current.box->files_as(std::move(user));
    co_return files::path{current.view ? *current.view : current.box->root(), text};
}

}  // namespace

task<sandbox::page_request> named_page(call& current) {
    sandbox::page_request asked{current.query.text("after").value_or(""),
                                current.query.count("limit").value_or(default_page_entries)};
    if (asked.limit == 0 || asked.limit > sandbox::max_page_entries)
        sys::fail_invalid(fmt::format("parameter 'limit' must be from 1 to {}", sandbox::max_page_entries));
    co_await current.request.memory().grow_to(asked.limit * usual_entry_bytes);
    co_return asked;
}

task<> read_file(call& current) {
    const files::path where = co_await named_path(current);
    const std::uint64_t offset = current.query.count("offset").value_or(0);
    const auto length = current.query.count("length");
    files::content found;
    co_await current.box->work([&] { found = files::read(where, offset, length, short_read_bytes); });
    if (!found.file) co_return co_await current.request.respond(found.bytes, "application/octet-stream");
    const io::worker_owned file{std::make_shared<sys::unique_fd>(std::move(found.file))};
    co_await current.request.respond_with_file(*file.object, offset, found.length);
}

task<> write_file(call& current) {
    const files::path where = co_await named_path(current);
    const files::write_options options = parse_write_options(current.query);
    const std::uint64_t size = co_await sandbox::write_file(*current.box, where, options, current.request);
    co_await current.request.respond(text::json_of("path", where.shown(), "size", size));
}

task<> list_files(call& current) {
    const files::path where = co_await named_path(current);
    const auto how_far = current.query.flag("recursive").value_or(false) ? files::reach::whole_tree
                                                                         : files::reach::one_directory;
    const sandbox::page_request asked = co_await named_page(current);
    const std::string directory = where.shown() + (where.shown().ends_with('/') ? "" : "/");
    std::string out;
    text::json_object page{out};
    page.key("entries") += '[';
    const auto next = co_await sandbox::list_files(
        *current.box, where, how_far, asked, [&](std::string_view name, const sys::file_status& status) {
            if (out.size() > max_page_bytes) return false;
            if (out.back() != '[') out += ',';
            write_file_entry(out, directory, name, name, status);
            return true;
        });
    out += ']';
    page.add("next", next).add("truncated", next.has_value()).close();
    current.request.memory().resize(out.size());
    co_await current.request.respond(out);
}

task<> stat_file(call& current) {
    const files::path where = co_await named_path(current);
    const sys::file_status status = co_await sandbox::stat_file(*current.box, where);
    std::string out;
    write_file_entry(out, where.shown(), where.last_name(), "", status);
    co_await current.request.respond(out);
}

task<> delete_file(call& current) {
    const files::path where = co_await named_path(current);
    const auto how_far = current.query.flag("recursive").value_or(false) ? files::removal::depth::whole_tree
                                                                         : files::removal::depth::one_entry;
    co_await sandbox::remove_file(*current.box, where, how_far);
    co_await current.request.respond(text::json_of("deleted", where.shown()));
}

task<> make_directory(call& current) {
    const files::path where = co_await named_path(current);
    co_await sandbox::make_directory(*current.box, where);
    co_await current.request.respond(text::json_of("created", where.shown()));
}

task<> move_file(call& current) {
    const files::path from = co_await named_path(current);
    const files::path to = co_await named_path(current, "to");
    co_await sandbox::move_file(*current.box, from, to);
    co_await current.request.respond(text::json_of("moved", from.shown(), "to", to.shown()));
}

// Once the head is out, a failure cuts the connection before the last chunk.
task<> pack_archive(call& current) {
    const files::path where = co_await named_path(current);
    const sandbox::compression method = named_compression(current);
    current.request.begin_stream(method == sandbox::compression::gzip ? "application/gzip"
                                                                      : "application/x-tar");
    const std::string rest = co_await sandbox::pack_archive(
        *current.box, where, method, [&](std::string_view part) { return current.request.send(part); });
    co_await current.request.send(rest, http::peer::ending::last);
}

task<> unpack_archive(call& current) {
    const files::path where = co_await named_path(current);
    const std::uint64_t size =
        co_await sandbox::unpack_archive(*current.box, where, named_compression(current), current.request);
    co_await current.request.respond(text::json_of("path", where.shown(), "size", size));
}

}  // namespace sbx::api

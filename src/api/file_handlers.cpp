#include "sbx/api/file_tools.hpp"
#include "sbx/api/handlers.hpp"
#include "sbx/api/page_cursor.hpp"
#include "sbx/files/listing.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/removal.hpp"
#include "sbx/files/upload.hpp"
#include "sbx/sandbox/view_files.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/json_string.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

constexpr std::size_t short_read_bytes = 64 << 10;
constexpr std::uint64_t default_page_entries = 10'000;
constexpr std::uint64_t most_page_entries = 50'000;
constexpr std::size_t most_page_bytes = 32 << 20;  // Beyond this: the page ends early.

// Exactly these keys: one more breaks the real client. Spelled out, because a listing writes many.
void write_file_entry(std::string& out, std::string_view directory, std::string_view name,
                      std::string_view path_tail, const sys::file_status& status) {
    const std::int64_t modified_ms = (status.st_mtim.tv_sec * 1000) + (status.st_mtim.tv_nsec / 1'000'000);
    text::append(out, R"({"mode":")", text::to_digits(status.st_mode & 07777, 8), R"(","mtime_ms":)",
                 modified_ms, R"(,"name":")");
    text::append_escaped(out, name);
    out += R"(","path":")";
    text::append_escaped(out, directory);
    text::append_escaped(out, path_tail);
    const char* type = S_ISDIR(status.st_mode) ? "dir" : S_ISLNK(status.st_mode) ? "symlink" : "file";
    text::append(out, R"(","size":)", status.st_size, R"(,"type":")", type, R"("})");
}

std::string render_page(const files::path& where, files::reach how_far, std::string_view cursor,
                        std::uint64_t limit) {
    const std::string after = name_in_cursor(cursor, where, how_far);
    const std::string directory = where.shown() + (where.shown().ends_with('/') ? "" : "/");
    std::string out;
    std::string last;
    std::uint64_t count = 0;
    text::json_object page{out};
    page.key("entries") += '[';
    const bool truncated =
        files::list(where, how_far, after, [&](std::string_view name, const sys::file_status& status) {
            if (count == limit || out.size() > most_page_bytes) return false;
            if (count++ > 0) out += ',';
            write_file_entry(out, directory, name, name, status);
            last = name;
            return true;
        });
    out += ']';
    page.add("next", truncated ? std::optional{cursor_after(last)} : std::nullopt)
        .add("truncated", truncated)
        .close();
    return out;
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

task<> acknowledge(call& current, std::string_view verb, const files::path& where) {
    std::string out;
    text::json_object{out}.add(verb, where.shown()).close();
    co_await current.request.respond(out);
}

task<> remove_path(call& current, const files::path& where, files::removal::depth how_far) {
    std::optional<files::removal> removal;
    co_await current.box->work_in_steps([&] {
        if (!removal) removal = files::removal::of(where, how_far);
        return removal->step();
    });
}

// As `mv` does, except that the target is replaced only by a copy that is whole.
task<> move_by_copy(call& current, const files::path& from, const files::path& to) {
    const std::string target = to.whole();
    const files::path copy{
        to.under(), text::cat(target.substr(0, target.rfind('/') + 1), ".sbx-move-", sys::random_hex(16))};
    const std::string operation =
        text::cat("move ", text::quoted(from.shown()), " to ", text::quoted(to.shown()));
    std::exception_ptr failed;
    try {
        sandbox::running cp = co_await run_tool(current, "", {"cp", "-a", "--", from.whole(), copy.whole()},
                                                {.merge_stderr = true});
        if (const auto complaint = co_await complaint_of(cp.output))
            fail_with_complaint(current, operation, *complaint);
        co_await current.box->work([&] {
            if (files::move(copy, to) != files::move_outcome::done) sys::fail_with(EXDEV, operation);
        });
    } catch (...) {
        failed = std::current_exception();
    }
    try {
        co_await remove_path(current, failed ? copy : from, files::removal::depth::whole_tree);
    } catch (const sys::failure&) {
        if (!failed) throw;
    }
    if (failed) std::rethrow_exception(failed);
}

}  // namespace

task<files::path> named_path(call& current, std::string_view parameter) {
    const std::string text = current.query.required(parameter);
    if (current.box->keeper().policy().private_view && !current.view)
        current.view = co_await sandbox::files_of_view(*current.box);
    co_return files::path{current.view ? *current.view : current.box->root(), text};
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
    // A small body has come with the head, and is a single job.
    const std::optional<std::string_view> whole = current.request.take_whole_body();
    std::uint64_t size = whole.value_or("").size();
    if (whole) {
        co_await current.box->work([&] { files::write(where, options, *whole); });
    } else {
        io::worker_owned<files::upload> held;
        co_await current.box->work([&] { held.object = std::make_shared<files::upload>(where, options); });
        std::exception_ptr cut_short;
        try {
            size = co_await current.request.read_body_into(held.object->sink(), held.object->offset(),
                                                           held.object->most_bytes(), where.shown());
        } catch (...) {
            cut_short = std::current_exception();
        }
        // Also after a failure, so that its room on the disk is free before the client can try again.
        co_await current.box->work([&] {
            const auto file = std::exchange(held.object, nullptr);
            if (cut_short) std::rethrow_exception(cut_short);
            file->commit(size);
        });
    }
    std::string out;
    text::json_object{out}.add("path", where.shown()).add("size", size).close();
    co_await current.request.respond(out);
}

task<> list_files(call& current) {
    const files::path where = co_await named_path(current);
    const std::uint64_t limit = current.query.count("limit").value_or(default_page_entries);
    if (limit == 0 || limit > most_page_entries)
        sys::fail_invalid(text::cat("parameter 'limit' must be from 1 to ", most_page_entries));
    const std::string after = current.query.text("after").value_or("");
    const files::reach how_far = current.query.flag("recursive").value_or(false)
                                     ? files::reach::whole_tree
                                     : files::reach::one_directory;
    std::string out;
    co_await current.box->work([&] { out = render_page(where, how_far, after, limit); });
    co_await current.request.respond(out);
}

task<> stat_file(call& current) {
    const files::path where = co_await named_path(current);
    std::expected<sys::file_status, int> status;
    co_await current.box->work([&] { status = files::describe(where); });
    if (!status) sys::fail_with(status.error(), "stat", where.shown());
    std::string out;
    write_file_entry(out, where.shown(), where.last_name(), "", *status);
    co_await current.request.respond(out);
}

task<> delete_file(call& current) {
    const files::path where = co_await named_path(current);
    const auto how_far = current.query.flag("recursive").value_or(false) ? files::removal::depth::whole_tree
                                                                         : files::removal::depth::one_entry;
    co_await remove_path(current, where, how_far);
    co_await acknowledge(current, "deleted", where);
}

task<> make_directory(call& current) {
    const files::path where = co_await named_path(current);
    co_await current.box->work([&] { files::make_directory(where); });
    co_await acknowledge(current, "created", where);
}

task<> move_file(call& current) {
    const files::path from = co_await named_path(current);
    const files::path to = co_await named_path(current, "to");
    files::move_outcome outcome{};
    co_await current.box->work([&] { outcome = files::move(from, to); });
    if (outcome == files::move_outcome::needs_copy) co_await move_by_copy(current, from, to);
    std::string out;
    text::json_object{out}.add("moved", from.shown()).add("to", to.shown()).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api

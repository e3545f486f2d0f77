// Archives are made and unpacked by the image's own tar, as a command of the sandbox. So they have
// exactly the sandbox's rights, and the server needs no parser.
#include "sbx/api/events.hpp"
#include "sbx/api/handlers.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/tar_end.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

constexpr std::size_t complaint_bytes = 2 << 10;

// Up to here an archive is held back, so that a failure can still be told as an error.
constexpr std::size_t held_back_bytes = 256 << 10;

class archive_bytes final : public renderer {
public:
    void output(std::string& out, const process::piece& part) override {
        if (part.from != process::source::out) {
            complaint += part.bytes.substr(0, complaint_bytes - complaint.size());
            return;
        }
        (flowing_ ? out : held) += part.bytes;
        if (held.size() <= held_back_bytes) return;
        out += std::exchange(held, {});
        flowing_ = true;
    }

    std::string held;
    std::string complaint;

private:
    bool flowing_ = false;
};

task<sandbox::running> run_tar(call& current, const files::path& directory, sandbox::argument_list argv,
                               process::run_options options) {
    sandbox::sandbox& box = *current.box;
    const auto path = box.base().env.find("PATH");
    sandbox::exec_request request{
        .program = std::move(argv), .cwd = directory.shown(), .options = std::move(options), .listed = false};
    request.env = {
        {"PATH", text::cat(keeper::system_path, path == box.base().env.end() ? "" : ":" + path->second)},
        {"LC_ALL", "C"},
        // Only GNU tar reads it. These three leave the archive whole; the last is about sockets.
        {"TAR_OPTIONS", "--warning=no-file-changed --warning=no-file-removed --warning=no-file-ignored"},
        {"GZIP", ""}};
    try {
        co_return co_await box.run(std::move(request), [&] { return current.request.client_has_left(); });
    } catch (const sys::failure& error) {
        if (!std::string_view{error.what()}.ends_with("'tar': " + sys::describe_errno(ENOENT))) throw;
        sys::fail_invalid(text::cat("archives need a tar program in the image: ", error.what()));
    }
}

void require_success(const call& current, const process::command& tar, std::string_view complaint,
                     std::string_view verb, const files::path& where) {
    if (tar.record().value().exit_code == 0) return;
    current.box->require_open();
    sys::fail(complaint.contains("No space left") || complaint.contains("Wrote only") ? sys::cause::no_space
                                                                                      : sys::cause::invalid,
              text::cat("cannot ", verb, " the archive of ", text::quoted(where.shown()), ": ",
                        complaint.empty() ? "tar was killed" : text::trim(complaint)));
}

}  // namespace

task<> pack_archive(call& current) {
    const files::path where = named_path(current);
    const bool compressed = current.query.flag("gzip").value_or(false);
    co_await current.box->work([&] { files::require_directory(where); });
    sandbox::running tar = co_await run_tar(current, where, {"tar", compressed ? "-czf" : "-cf", "-", "."},
                                            {.format = {.is_text = false}});
    kill_unless_delivered guard{tar.output.run()};

    std::string out;
    archive_bytes style;
    current.request.begin_stream(compressed ? "application/gzip" : "application/x-tar");
    co_await pump_events(current.request, tar.output, style, out);
    guard.release();
    // GNU tar's way to say that the archive is whole, although files changed meanwhile.
    const bool tree_was_busy = tar.output.run().record().value().exit_code == 1 && style.complaint.empty();
    // Once the head is out, a failure cuts the connection before the last chunk.
    if (!tree_was_busy) require_success(current, tar.output.run(), style.complaint, "pack", where);
    co_await current.request.send(out += style.held, http::peer::ending::last);
}

task<> unpack_archive(call& current) {
    const files::path where = named_path(current);
    bool compressed = current.query.flag("gzip").value_or(false);
    std::string first;
    for (std::string_view part; first.size() < 2 && !(part = co_await current.request.read_some()).empty();)
        first += part;
    if (first.empty()) sys::fail_invalid("the archive is empty: the request has no body");
    compressed = compressed || first.starts_with("\x1f\x8b");
    std::optional<mode_t> earlier_mode;
    co_await current.box->work([&] {
        earlier_mode = files::mode_of(where);
        files::make_directory(where);
    });

    const process::run_options options{.keep_stdin = true,
                                       .merge_stderr = true,
                                       .format = {.cap = process::output_cap{.head = complaint_bytes}}};
    sandbox::running tar =
        co_await run_tar(current, where, {"tar", compressed ? "-xzpof" : "-xpof", "-"}, options);
    process::command& run = tar.output.run();
    kill_unless_delivered guard{run};
    files::tar_end end;
    std::uint64_t size = 0;
    for (std::string_view part = first; !part.empty(); part = co_await current.request.read_some()) {
        size += part.size();
        if (!compressed) end.feed(part);
        // tar leaves at the end marker, and padding may follow that.
        if (!co_await feed_input(current.request, run.standard_input(), part) &&
            co_await run.until_finished() && run.record().value().exit_code != 0)
            break;
    }
    run.standard_input().close();
    co_await run.until_finished();
    guard.release();
    co_await current.box->work([&] { files::restore_mode(where, earlier_mode); });

    std::string out;
    collector heard;
    while (const auto part = tar.output.next()) heard.output(out, *part);
    require_success(current, run, heard.standard_output, "unpack", where);
    if (!compressed && end.is_missing())
        sys::fail_invalid(text::cat("the archive for ", text::quoted(where.shown()),
                                    " is truncated: it has no end marker"));
    text::json_object{out}.add("path", where.shown()).add("size", size).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api

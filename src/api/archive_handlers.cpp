// Archives are made and unpacked by the image's own tar, so the server needs no parser.
#include "sbx/api/events.hpp"
#include "sbx/api/file_tools.hpp"
#include "sbx/api/handlers.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/unpack_target.hpp"
#include "sbx/text/json_writer.hpp"

#include <unistd.h>

namespace sbx::api {
namespace {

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

// The request's body goes through gzip, if it is compressed, then through the filter, then to tar.
class unpacking {
public:
    unpacking(call& current, const files::path& where, files::tar_filter& filter)
        : current_{current}, where_{where}, filter_{filter} {}

    // `first` is what has been read of the body. Returns the complaint, if it failed.
    task<std::optional<std::string>> run(std::string first, bool compressed) {
        sandbox::running tar = co_await run_tool(current_, where_.shown(), {"tar", "-xpof", "-"},
                                                 {.keep_stdin = true, .merge_stderr = true});
        kill_unless_delivered guard{tar.output.run()};
        std::optional<sandbox::running> gzip;
        if (compressed) {
            gzip.emplace(co_await run_tool(current_, where_.shown(), {"gzip", "-dc"},
                                           {.keep_stdin = true, .format = {.is_text = false}}));
        }
        std::vector<task<>> all;
        all.push_back(
            send_body(std::move(first), gzip ? gzip->output.run() : tar.output.run(), tar.output.run()));
        if (gzip) all.push_back(pass_on(gzip->output, tar.output.run()));
        all.push_back(hear(tar.output));
        co_await io::run_all(std::move(all));
        guard.release();
        if (!complaint_ && !compressed && filter_.lacks_end_marker())
            complaint_ = "it is truncated: it has no end marker";
        co_return complaint_;
    }

    std::uint64_t body_bytes() const noexcept { return body_bytes_; }

private:
    task<> hear(process::output_reader& tar) {
        if (const auto said = co_await complaint_of(tar)) complaint_ = complaint_.value_or("") + *said;
    }

    // Once tar or gzip has left, the rest of the body is dropped: padding may follow the end marker.
    task<> send_body(std::string first, process::command& reader, process::command& tar) try {
        std::string filtered;
        for (std::string_view part = first; !part.empty() && !complaint_;
             part = co_await current_.request.read_some()) {
            body_bytes_ += part.size();
            if (&reader == &tar) {
                filtered.clear();
                filter_.feed(part, filtered);
                part = filtered;
            }
            co_await feed_input(current_.request, reader.standard_input(), part);
        }
        reader.standard_input().close();
    } catch (...) {
        reader.stop(process::exit_reason::killed);
        tar.stop(process::exit_reason::killed);
        throw;
    }

    task<> pass_on(process::output_reader& gzip, process::command& tar) try {
        std::string said;
        std::string filtered;
        while (const auto part = co_await next_output(gzip)) {
            if (part->from != process::source::out) {
                said += part->bytes.substr(0, complaint_bytes - said.size());
                continue;
            }
            filtered.clear();
            filter_.feed(part->bytes, filtered);
            co_await tar.standard_input().write(filtered);
            if (complaint_) gzip.run().stop(process::exit_reason::killed);
        }
        if (!complaint_ && gzip.run().record().value().exit_code != 0) complaint_ = said;
        tar.standard_input().close();
    } catch (...) {
        gzip.run().stop(process::exit_reason::killed);
        tar.stop(process::exit_reason::killed);
        throw;
    }

    call& current_;
    const files::path& where_;
    files::tar_filter& filter_;
    std::uint64_t body_bytes_ = 0;
    std::optional<std::string> complaint_;
};

}  // namespace

task<> pack_archive(call& current) {
    const files::path where = co_await named_path(current);
    const bool compressed = current.query.flag("gzip").value_or(false);
    co_await current.box->work([&] { files::require_directory(where); });
    sandbox::running tar =
        co_await run_tool(current, where.shown(), {"tar", compressed ? "-czf" : "-cf", "-", "."},
                          {.format = {.is_text = false}});
    kill_unless_delivered guard{tar.output.run()};

    std::string out;
    archive_bytes style;
    current.request.begin_stream(compressed ? "application/gzip" : "application/x-tar");
    co_await pump_events(current.request, tar.output, style, out);
    guard.release();
    const std::optional<int> status = tar.output.run().record().value().exit_code;
    // GNU tar's way to say that the archive is whole, although files changed meanwhile.
    const bool tree_was_busy = status == 1 && style.complaint.empty();
    // Once the head is out, a failure cuts the connection before the last chunk.
    if (status != 0 && !tree_was_busy)
        fail_with_complaint(current, "pack the archive of " + text::quoted(where.shown()), style.complaint);
    co_await current.request.send(out += style.held, http::peer::ending::last);
}

task<> unpack_archive(call& current) {
    const files::path where = co_await named_path(current);
    bool compressed = current.query.flag("gzip").value_or(false);
    std::string first;
    for (std::string_view part; first.size() < 2 && !(part = co_await current.request.read_some()).empty();)
        first += part;
    if (first.empty()) sys::fail_invalid("the archive is empty: the request has no body");
    compressed = compressed || first.starts_with("\x1f\x8b");
    std::optional<files::unpack_target> target;
    co_await current.box->work([&] { target.emplace(where); });

    using enum files::tar_filter::directories;
    const bool tar_is_root = where.under().owner.value_or(::geteuid()) == 0;
    files::tar_filter filter{tar_is_root ? as_they_are : open_to_owner};
    unpacking pipeline{current, where, filter};
    std::optional<std::string> complaint;
    std::exception_ptr cut_short;
    try {
        complaint = co_await pipeline.run(std::move(first), compressed);
    } catch (...) {
        cut_short = std::current_exception();
    }
    co_await current.box->work([&] { target->restore_modes(filter.widened()); });
    if (cut_short) std::rethrow_exception(cut_short);
    if (complaint)
        fail_with_complaint(current, "unpack the archive of " + text::quoted(where.shown()), *complaint);

    std::string out;
    text::json_object{out}.add("path", where.shown()).add("size", pipeline.body_bytes()).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api

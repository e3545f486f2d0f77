// Archives are made and unpacked by the image's own tar, so the server needs no parser.
#include "sbx/files/unpack_target.hpp"
#include "sbx/sandbox/file_operations.hpp"
#include "sbx/sandbox/tools.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::sandbox {
namespace {

// Up to here an archive is held back, so that a failure can still be told as an error.
constexpr std::size_t held_back_bytes = 256 << 10;

// The body goes through gzip, if it is compressed, then through the filter, then to tar.
class unpacking {
public:
    unpacking(io::byte_source& body, files::tar_filter& filter) : body_{body}, filter_{filter} {}

    // `first` is what has been read of the body. Returns the complaint, if it failed.
    task<std::optional<std::string>> run(sandbox& box, std::string directory, std::string first,
                                         compression method) {
        running tar = co_await run_tool(box, directory, {"tar", "-xpof", "-"},
                                        {.keep_stdin = true, .merge_stderr = true});
        tools_ = {&tar.output.run()};
        std::optional<running> gzip;
        if (method == compression::gzip) {
            gzip.emplace(co_await run_tool(box, directory, {"gzip", "-dc"},
                                           {.keep_stdin = true, .format = {.is_text = false}}));
            tools_.push_back(&gzip->output.run());
        }
        // Once the whole body has come, it is unpacked even if the client leaves.
        co_await io::for_each_index(tools_.size() + 1, tools_.size() + 1, [&](std::size_t step) {
            return stop_all_on_failure(
                step == 0 ? send_body(std::move(first))
                          : io::shielded(step == 1 ? hear(tar.output) : pass_on(gzip.value().output)));
        });
        if (!complaint_ && !gzip && filter_.lacks_end_marker())
            complaint_ = "it is truncated: it has no end marker";
        co_return complaint_;
    }

    std::uint64_t body_bytes() const noexcept { return body_bytes_; }

private:
    task<> stop_all_on_failure(task<> step) try { co_await std::move(step); } catch (...) {
        for (process::command* tool : tools_) tool->stop(process::exit_reason::killed);
        throw;
    }

    task<> hear(process::output_reader& tar) {
        if (const auto said = co_await complaint_of(tar)) complaint_ = complaint_.value_or("") + *said;
    }

    task<> feed(process::command& tool, std::string_view bytes) {
        std::string filtered;
        if (&tool == tools_.front()) filter_.feed(bytes, filtered);
        co_await tool.standard_input().write(&tool == tools_.front() ? filtered : bytes);
    }

    // Once tar or gzip has left, the rest of the body is dropped: padding may follow the end marker.
    task<> send_body(std::string first) {
        for (std::string_view part = first; !part.empty() && !complaint_; part = co_await body_.read_some()) {
            body_bytes_ += part.size();
            co_await feed(*tools_.back(), part);
        }
        tools_.back()->standard_input().close();
    }

    task<> pass_on(process::output_reader& gzip) {
        std::string said;
        while (const auto part = co_await gzip.read()) {
            if (part->from != process::source::out) {
                said += part->bytes.substr(0, complaint_bytes - said.size());
                continue;
            }
            co_await feed(*tools_.front(), part->bytes);
            if (complaint_) gzip.run().stop(process::exit_reason::killed);
        }
        if (!complaint_ && gzip.run().record().value().exit_code != 0) complaint_ = said;
        tools_.front()->standard_input().close();
    }

    io::byte_source& body_;
    files::tar_filter& filter_;
    std::vector<process::command*> tools_;  // tar is first.
    std::uint64_t body_bytes_ = 0;
    std::optional<std::string> complaint_;
};

}  // namespace

task<std::string> pack_archive(sandbox& box, const files::path& where, compression method,
                               std::function<task<>(std::string_view)> send) {
    co_await box.work([&] { files::require_directory(where); });
    running tar =
        co_await run_tool(box, where.shown(), {"tar", method == compression::gzip ? "-czf" : "-cf", "-", "."},
                          {.format = {.is_text = false}});
    std::string held;
    std::string complaint;
    while (const auto part = co_await tar.output.read()) {
        if (part->from == process::source::out) {
            held += part->bytes;
        } else {
            complaint += part->bytes.substr(0, complaint_bytes - complaint.size());
        }
        if (held.size() <= held_back_bytes) continue;
        co_await send(held);
        held.clear();
    }
    const std::optional<int> status = tar.output.run().record().value().exit_code;
    // GNU tar's way to say that the archive is whole, although files changed meanwhile.
    const bool tree_was_busy = status == 1 && complaint.empty();
    if (status != 0 && !tree_was_busy)
        fail_with_complaint(box, "pack the archive of " + text::quoted(where.shown()), complaint);
    co_return held;
}

task<std::uint64_t> unpack_archive(sandbox& box, const files::path& where, compression method,
                                   io::byte_source& body) {
    std::string first;
    for (std::string_view part; first.size() < 2 && !(part = co_await body.read_some()).empty();)
        first += part;
    if (first.empty()) sys::fail_invalid("the archive is empty: the request has no body");
    if (first.starts_with("\x1f\x8b")) method = compression::gzip;
    std::optional<files::unpack_target> target;
    co_await box.work([&] { target.emplace(where); });

    using enum files::tar_filter::directories;
    const bool tar_is_root = where.under().owner.value_or(::geteuid()) == 0;
    files::tar_filter filter{tar_is_root ? as_they_are : open_to_owner};
    unpacking pipeline{body, filter};
    std::optional<std::string> complaint;
    std::exception_ptr cut_short;
    try {
        complaint = co_await pipeline.run(box, where.shown(), std::move(first), method);
    } catch (...) {
        cut_short = std::current_exception();
    }
    co_await box.work([&] { target->restore_modes(filter.widened()); });
    if (cut_short) std::rethrow_exception(cut_short);
    if (complaint)
        fail_with_complaint(box, "unpack the archive of " + text::quoted(where.shown()), *complaint);
    co_return pipeline.body_bytes();
}

}  // namespace sbx::sandbox

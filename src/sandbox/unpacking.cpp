#include "sbx/sandbox/unpacking.hpp"

namespace sbx::sandbox {
namespace {

constexpr std::size_t magic_bytes = 4;

std::string decompressor_for(std::string_view first, const unpack_order& order) {
    if (order.is_gzip || first.starts_with("\x1f\x8b")) return "gzip";
    if (first.starts_with("\xfd"
                          "7zX"))
        return "xz";
    return first.starts_with("\x28\xb5\x2f\xfd") ? "zstd" : "";
}

class pipeline {
public:
    pipeline(const unpack_order& order, files::tar_filter& filter) : order_{order}, filter_{filter} {}

    // `first` is what has been read of the body.
    task<unpacked> run(sandbox& box, std::string first) {
        running tar = co_await run_tool(
            box, order_.tar, {.keep_stdin = true, .expects_bulk_input = true, .merge_stderr = true});
        tools_ = {&tar.output.run()};
        std::optional<running> decompressor;
        if (const std::string program = decompressor_for(first, order_); !program.empty()) {
            tool wanted = order_.tar;
            wanted.argv = {program, "-dc"};
            decompressor.emplace(co_await run_tool(
                box, std::move(wanted),
                {.keep_stdin = true, .expects_bulk_input = true, .format = {.is_text = false}}));
            tools_.push_back(&decompressor->output.run());
        }
        // Once the whole body has come, it is unpacked even if the client leaves.
        co_await io::for_each_index(tools_.size() + 1, tools_.size() + 1, [&](std::size_t step) {
            return stop_all_on_failure(
                step == 0
                    ? send_body(std::move(first))
                    : io::shielded(step == 1 ? hear(tar.output) : pass_on(decompressor.value().output)));
        });
        const bool needs_marker = order_.marker == end_marker::needed ||
                                  (order_.marker == end_marker::needed_unless_compressed && !decompressor);
        if (!complaint_ && needs_marker && filter_.lacks_end_marker())
            complaint_ = "it is truncated: it has no end marker";
        co_return unpacked{body_bytes_, complaint_};
    }

private:
    task<> stop_all_on_failure(task<> step) try { co_await std::move(step); } catch (...) {
        for (process::command* one : tools_) one->stop(process::exit_reason::killed);
        throw;
    }

    task<> hear(process::output_reader& tar) {
        if (const auto said = co_await complaint_of(tar, order_.is_excused))
            complaint_ = complaint_.value_or("") + *said;
    }

    task<> feed(process::command& to, std::string_view bytes) {
        if (&to == tools_.front()) {
            order_.on_plain_bytes(bytes);
            filtered_.clear();
            filter_.feed(bytes, filtered_);
            bytes = filtered_;
        }
        co_await to.standard_input().write(bytes);
    }

    // Once a tool has left, the rest of the body is dropped: padding may follow the end marker.
    task<> send_body(std::string first) {
        for (std::string_view part = first; !part.empty() && !complaint_;
             part = co_await order_.read_some()) {
            body_bytes_ += part.size();
            co_await feed(*tools_.back(), part);
        }
        tools_.back()->standard_input().close();
    }

    task<> pass_on(process::output_reader& decompressor) {
        std::string said;
        while (const auto part = co_await decompressor.read()) {
            if (part->from != process::source::out) {
                said += part->bytes.substr(0, complaint_bytes - said.size());
                continue;
            }
            co_await feed(*tools_.front(), part->bytes);
            if (complaint_) decompressor.run().stop(process::exit_reason::killed);
        }
        if (!complaint_ && decompressor.run().record().value().exit_code != 0) complaint_ = said;
        tools_.front()->standard_input().close();
    }

    const unpack_order& order_;
    files::tar_filter& filter_;
    std::vector<process::command*> tools_;  // tar is first.
    std::string filtered_;
    std::uint64_t body_bytes_ = 0;
    std::optional<std::string> complaint_;
};

}  // namespace

task<unpacked> run_tar(sandbox& box, const unpack_order& order, files::tar_filter& filter) {
    std::string first;
    for (std::string_view part; first.size() < magic_bytes && !(part = co_await order.read_some()).empty();)
        first += part;
    if (first.empty()) co_return unpacked{};
    co_return co_await pipeline{order, filter}.run(box, std::move(first));
}

}  // namespace sbx::sandbox

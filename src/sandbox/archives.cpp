// Archives are made and unpacked by the image's own tar, so the server needs no parser.
#include "sbx/files/unpack_target.hpp"
#include "sbx/sandbox/file_operations.hpp"
#include "sbx/sandbox/unpacking.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::sandbox {
namespace {

// Up to here an archive is held back, so that a failure can still be told as an error.
constexpr std::size_t held_back_bytes = 256 << 10;

// Reads the disk. An image's whole root becomes an archive that can be added as an image.
tool packer_for(const files::path& where, compression method) {
    tool tar{.argv = {"tar", method == compression::gzip ? "-czf" : "-cf", "-"},
             .directory = where.shown(),
             .user = where.under().user_name};
    if (files::require_directory(where) != "/" || !where.under().is_image) {
        tar.argv.emplace_back(".");
        return tar;
    }
    tar.gnu_tar_options = "--xattrs";
    // By name, because not every tar has --exclude.
    files::list(where, files::reach::one_directory, "", [&](std::string_view name, const sys::file_status&) {
        if (name != "dev" && name != "proc" && name != "sys") tar.argv.push_back(fmt::format("./{}", name));
        return true;
    });
    return tar;
}

task<std::string_view> resume(std::string_view& peeked, io::byte_source& body) {
    co_return peeked.empty() ? co_await body.read_some() : std::exchange(peeked, {});
}

}  // namespace

task<std::string> pack_archive(sandbox& box, const files::path& where, compression method,
                               std::function<task<>(std::string_view)> send) {
    tool packer;
    co_await box.work([&] { packer = packer_for(where, method); });
    running tar = co_await run_tool(box, std::move(packer), {.format = {.is_text = false}});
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
    std::string_view first = co_await body.read_some();
    if (first.empty()) sys::fail_invalid("the archive is empty: the request has no body");
    std::optional<files::unpack_target> target;
    co_await box.work([&] { target.emplace(where); });

    using enum files::tar_filter::directories;
    const files::root& under = where.under();
    const bool tar_is_root = under.user ? under.user->is_root : ::geteuid() == 0;
    files::tar_filter filter{tar_is_root ? as_they_are : open_to_owner};
    const unpack_order order{
        .tar = {.argv = {"tar", "-xpof", "-"}, .directory = where.shown(), .user = under.user_name},
        .read_some = [&] { return resume(first, body); },
        .is_gzip = method == compression::gzip};
    unpacked result;
    std::exception_ptr cut_short;
    try {
        result = co_await run_tar(box, order, filter);
    } catch (...) {
        cut_short = std::current_exception();
    }
    co_await box.work([&] { target->restore_modes(filter.widened()); });
    if (cut_short) std::rethrow_exception(cut_short);
    if (result.complaint)
        fail_with_complaint(box, "unpack the archive of " + text::quoted(where.shown()), *result.complaint);
    co_return result.body_bytes;
}

}  // namespace sbx::sandbox

#include "sbx/sandbox/file_operations.hpp"

#include "sbx/sandbox/tools.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::sandbox {
namespace {

task<> copy_tree(sandbox& box, const files::path& from, const files::path& to, std::string_view operation) {
    running cp = co_await run_tool(
        box, {.argv = {"cp", "-aT", "--", from.whole(), to.whole()}, .user = from.under().user_name},
        {.merge_stderr = true});
    if (const auto complaint = co_await complaint_of(cp.output))
        fail_with_complaint(box, operation, *complaint);
}

// As `mv` does, except that the target is replaced only by a copy that is whole, where the volume can rename.
task<> move_by_copy(sandbox& box, const files::path& from, const files::path& to) {
    const std::string target = to.whole();
    const files::path copy{to.under(), fmt::format("{}.sbx-move-{}", target.substr(0, target.rfind('/') + 1),
                                                   sys::random_hex(16))};
    const std::string operation =
        fmt::format("move {} to {}", text::quoted(from.shown()), text::quoted(to.shown()));
    std::exception_ptr failed;
    try {
        co_await copy_tree(box, from, copy, operation);
        files::move_outcome outcome{};
        co_await box.work([&] { outcome = files::move(copy, to); });
        if (outcome == files::move_outcome::needs_copy) sys::fail_with(EXDEV, operation);
        if (outcome == files::move_outcome::no_rename) {
            co_await copy_tree(box, from, to, operation);
            co_await remove_file(box, copy, files::removal::depth::whole_tree);
        }
    } catch (...) {
        failed = std::current_exception();
    }
    try {
        co_await remove_file(box, failed ? copy : from, files::removal::depth::whole_tree);
    } catch (const sys::failure&) {
        if (!failed) throw;
    }
    if (failed) std::rethrow_exception(failed);
}

}  // namespace

task<sys::file_status> stat_file(sandbox& box, const files::path& where) {
    std::expected<sys::file_status, int> status;
    co_await box.work([&] { status = files::describe(where); });
    if (!status) sys::fail_with(status.error(), "stat", where.shown());
    co_return *status;
}

task<> make_directory(sandbox& box, const files::path& where) {
    return box.work([&where] { files::make_directory(where); });
}

task<> remove_file(sandbox& box, const files::path& where, files::removal::depth how_far) {
    std::optional<files::removal> removal;
    co_await box.work_in_steps([&] {
        if (!removal) removal = files::removal::of(where, how_far);
        return removal->step();
    });
}

task<> move_file(sandbox& box, const files::path& from, const files::path& to) {
    files::move_outcome outcome{};
    co_await box.work([&] { outcome = files::move(from, to); });
    if (outcome != files::move_outcome::done) co_await io::shielded(move_by_copy(box, from, to));
}

task<std::optional<std::string>> list_files(sandbox& box, const files::path& where, files::reach how_far,
                                            page_request page, files::entry_visitor visit) {
    const auto walk = [&](std::string_view after, const files::entry_visitor& offer) {
        return files::list(where, how_far, after, offer, page.limit);
    };
    std::optional<std::string> next;
    co_await box.work([&] { next = read_page(page, walk, visit); });
    static io::timer expiry{io::context()};
    if (next && !page.cursor.empty()) {
        expiry.expires_after(3s);
        expiry.async_wait([](auto renewed) {
            if (!renewed) io::spawn("listing", io::offload(files::forget_read_ahead));
        });
    }
    co_return next;
}

task<std::uint64_t> write_file(sandbox& box, const files::path& where, files::write_options options,
                               io::byte_source& body) {
    if (const auto whole = body.take_whole()) {
        co_await box.work([&] { files::write(where, options, *whole); });
        co_return whole->size();
    }
    io::worker_owned<files::upload> held;
    co_await box.work([&] { held.object = std::make_shared<files::upload>(where, options); });
    std::uint64_t size = 0;
    std::exception_ptr cut_short;
    try {
        size = co_await body.read_into(held.object->sink(), held.object->offset(), held.object->max_bytes(),
                                       where.shown());
    } catch (...) {
        cut_short = std::current_exception();
    }
    // The next keeper mounts the image again, and would not see a name that is made through the old mount.
    if (!cut_short && where.under().is_image && !box.keeper().has_view(where.under().view_top))
        cut_short = std::make_exception_ptr(
            sys::failure{sys::cause::exhausted, "the sandbox's keeper has died during the upload"});
    // Also after a failure, so that its room on the disk is free before the client can try again.
    co_await box.work([&] {
        const auto file = std::exchange(held.object, nullptr);
        if (cut_short) std::rethrow_exception(cut_short);
        file->commit(size);
    });
    co_return size;
}

}  // namespace sbx::sandbox

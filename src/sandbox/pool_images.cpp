// What a pool does for its image sandboxes alone.
#include "sbx/sandbox/pool.hpp"
#include "sbx/sandbox/trial.hpp"

namespace sbx::sandbox {
namespace {

// The caller's own reference, because a delete takes the member's.
std::shared_ptr<image_copy> image_of(const member& who, std::string_view wanted) {
    if (!who.chosen->image) sys::fail_invalid(fmt::format("only a sandbox with an image has {}", wanted));
    who.box->require_open();
    return who.image;
}

}  // namespace

task<> pool::open_library() {
    if (!library_) co_return;
    co_await library_->collect_garbage();  // What a crash left may fill the disk.
    const auto no_view = unavailable_.find("private_view");
    const std::string reason =
        no_view != unavailable_.end()
            ? "archives are unpacked in a private view, and " + no_view->second
            : co_await try_images(parent_, library_->store(), options_.images.ids.first);
    co_await library_->collect_garbage();
    if (reason.empty()) co_return;
    unavailable_["images"] = reason;
    library_.reset();
}

image_library& pool::library() {
    if (!library_) sys::fail_invalid("this host cannot give images: " + unavailable_.at("images"));
    return *library_;
}

task<> pool::build_from_image(member& who, const images::image& start, std::size_t batch_size) {
    who.image = std::make_shared<image_copy>(library().store(), start.config, start.layers);
    co_await io::offload([&, &ids = library().ids()] {
        who.uid = ids.take().value_or(0);
        if (who.uid != 0) who.image->make_directories();
    });
    if (who.uid == 0) co_return;
    who.box = assemble_from_image(who, parent_, options_.passed);
    who.box->on_command = [this] { guard_.wake(); };
    if (batch_size == 1) who.box->keeper().warm_up();
}

task<> pool::copy_state(const member& who, images::image& into) {
    const std::shared_ptr<image_copy> files = image_of(who, "snapshots");
    const sandbox::lease in_use{who.box, [] {}};
    into.config = files->config();
    into.layers = co_await files->freeze(*who.box);
}

task<images::image_ptr> pool::snapshot(const member& who, std::string name) {
    return library().publish(std::move(name), [&who](images::image& made) { return copy_state(who, made); });
}

task<std::optional<std::string>> pool::list_changes(const member& who, page_request page,
                                                    images::change_visitor visit) {
    const std::shared_ptr<image_copy> files = image_of(who, "changes");
    const sandbox::lease in_use{who.box, [] {}};
    co_return co_await files->list_changes(*who.box, std::move(page), std::move(visit));
}

}  // namespace sbx::sandbox

// What a pool does for its image sandboxes alone.
#include "sbx/images/proxy_layer.hpp"
#include "sbx/sandbox/pool.hpp"
#include "sbx/sandbox/trial.hpp"

#include <ranges>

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
    const bool has_proxy = who.chosen->network.access == confine::network_access::allowlist;
    who.image = std::make_shared<image_copy>(library().store(), start.config, start.layers,
                                             has_proxy ? start.proxy_layer : nullptr);
    co_await io::offload([&, &ids = library().ids()] {
        who.uid = ids.take().value_or(0);
        if (who.uid != 0) who.image->make_directories();
    });
    if (who.uid == 0) co_return;
    who.box = assemble_from_image(who, {parent_, ways_out_, options_.passed});
    who.box->on_command = [this] { guard_.wake(); };
    if (batch_size == 1) who.box->keeper().warm_up();
}

task<> pool::make_proxy_layer(const images::image& start) {
    images::store& store = library().store();
    const images::layer_ptr made = store.new_derived_layer();
    std::vector<std::string> below;
    for (const images::layer_ptr& one : start.layers | std::views::reverse)
        below.push_back(store.path_of(*one));
    below.push_back(store.path_of(*store.skeleton()));
    const confine::policy any{.network = confine::network_access::allowlist,
                              .proxy_port = confine::own_loopback_proxy_port,
                              .private_view = true};
    co_await io::offload([&] {
        store.make_directory(*made, *start.layers.back());
        images::make_proxy_layer(store.path_of(*made), below, proxy_url(any.proxy_port),
                                 proxy_variables(any));
    });
    start.proxy_layer = made;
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

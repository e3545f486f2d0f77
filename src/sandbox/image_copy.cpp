#include "sbx/sandbox/image_copy.hpp"

#include "sbx/files/copy.hpp"
#include "sbx/images/manifest.hpp"
#include "sbx/images/overlay.hpp"
#include "sbx/sandbox/trial.hpp"
#include "sbx/sys/directory.hpp"

#include <algorithm>
#include <ranges>

namespace sbx::sandbox {
namespace {

// Beyond this, the layers that sandboxes have written are merged into one. Each also slows a look-up.
constexpr std::size_t max_chain = 64;
static_assert(images::max_archive_layers + (2 * (max_chain + 2)) < 500, "the kernel stacks 500");

void set_layers(confine::image_root& root, const images::layer_list& stack) {
    root.upper = images::store::name_of(*stack.front());
    root.layers.clear();
    for (const images::layer_ptr& one : stack | std::views::drop(1))
        root.layers.push_back(images::store::name_of(*one));
}

}  // namespace

image_copy::image_copy(images::store& store, images::settings config, images::layer_list start,
                       images::layer_ptr extra)
    : store_{store}, config_{std::move(config)}, start_{std::move(start)}, shared_{start_},
      upper_{store.new_layer()}, work_{store.new_layer()} {
    if (extra) start_.push_back(std::move(extra));
    config_.working_directory = "/" + text::join(files::split_path(config_.working_directory), "/");
}

void image_copy::make_directories() const {
    // The upper directory's own mode and owner are those of `/`.
    store_.make_directory(*upper_, start_.empty() ? *store_.skeleton() : *start_.back());
    store_.make_directory(*work_, *store_.skeleton());
}

// The topmost comes first.
images::layer_list image_copy::stack_with(const images::layer_list& written,
                                          const images::layer_ptr& upper) const {
    images::layer_list stack{upper};
    stack.insert(stack.end(), written.rbegin(), written.rend());
    stack.insert(stack.end(), start_.rbegin(), start_.rend());
    stack.push_back(store_.skeleton());
    return stack;
}

confine::policy image_copy::policy_for(uid_t first_id, std::string host_name) const {
    confine::policy policy{.uid = first_id,
                           .network = confine::network_access::none,
                           .private_view = true,
                           .maps_ids = true,
                           .image = {.directory = store_.path(),
                                     .work = images::store::name_of(*work_),
                                     .host_name = std::move(host_name),
                                     .working_directory = config_.working_directory}};
    set_layers(policy.image, stack_with(written_, upper_));
    return policy;
}

bool image_copy::is_upper_empty() const {
    const auto open = [this](const images::layer& one) {
        return sys::open(sys::working_directory, store_.path_of(one), O_RDONLY);
    };
    const sys::unique_fd upper = open(*upper_);
    return sys::read_entries(upper).empty() &&
           sys::have_same_rights(sys::status_of(upper),
                                 sys::status_of(open(*stack_with(written_, upper_)[1])));
}

task<images::layer_ptr> image_copy::try_out(process::supervisor& parent, uid_t first_id) const {
    co_await io::offload([this] { make_directories(); });
    co_await io::shielded(try_confinement(parent, policy_for(first_id, "trial")));
    co_return co_await io::offload([this] { return is_upper_empty(); }) ? nullptr : upper_;
}

task<> image_copy::copy_into(sandbox& box, const images::layer& target, images::layer_list sources) const {
    files::copy_order order{.to = store_.path_of(target)};
    for (const images::layer_ptr& source : sources | std::views::reverse) {
        order.from = store_.path_of(*source);
        std::optional<files::tree_copy> copy;
        co_await box.work_in_steps([&] {
            if (!copy) copy.emplace(order);
            return copy->step();
        });
        order.merges = images::overlay::merge_from_below;
    }
}

task<images::layer_ptr> image_copy::merged(sandbox& box, images::layer_list sources) const {
    const images::layer_ptr whole = store_.new_layer();
    co_await box.work([&] { store_.make_directory(*whole, *sources.back()); });
    co_await copy_into(box, *whole, std::move(sources));
    co_return whole;
}

task<> image_copy::shorten_shared(sandbox& box) {
    const auto chain = std::ranges::find(shared_, "", &images::layer::digest);
    if (std::cmp_less_equal(shared_.end() - chain, max_chain)) co_return;
    images::layer_ptr whole = co_await merged(box, {chain, shared_.end()});
    shared_.erase(chain, shared_.end());
    shared_.push_back(std::move(whole));
}

task<bool> image_copy::hand_over_upper(sandbox& box, images::layer_ptr next) {
    if (!box.keeper().is_at_rest()) co_return false;
    images::layer_list written = written_;
    if (written.size() >= max_chain) written = {co_await merged(box, written)};
    written.push_back(upper_);
    confine::policy policy = box.keeper().policy();
    set_layers(policy.image, stack_with(written, next));
    if (!co_await box.keeper().try_to_change_policy(std::move(policy))) co_return false;
    written_ = std::move(written);
    shared_.push_back(std::exchange(upper_, std::move(next)));
    co_return true;
}

task<images::layer_list> image_copy::freeze(sandbox& box) {
    const auto turn = co_await freezing_.lock();
    co_await shorten_shared(box);
    bool is_unchanged = false;
    co_await box.work([&] { is_unchanged = is_upper_empty(); });
    if (is_unchanged) co_return shared_;

    const images::layer_ptr fresh = store_.new_layer();
    co_await box.work([&] { store_.make_directory(*fresh, *upper_); });
    if (co_await hand_over_upper(box, fresh)) co_return shared_;
    co_await copy_into(box, *fresh, {upper_});
    images::layer_list now = shared_;
    now.push_back(fresh);
    co_return now;
}

task<std::optional<std::string>> image_copy::list_changes(sandbox& box, page_request page,
                                                          images::change_visitor visit) const {
    const images::layer_list stack = stack_with(written_, upper_);
    std::vector<std::string> paths;
    for (const images::layer_ptr& one : stack) paths.push_back(store_.path_of(*one));
    const auto walk = [&paths, own_count = written_.size() + 1](std::string_view after,
                                                                const images::change_visitor& offer) {
        return images::list_changes(paths, own_count, after, offer);
    };
    std::optional<std::string> next;
    co_await box.work([&] { next = read_page(page, walk, visit); });
    co_return next;
}

}  // namespace sbx::sandbox

// Which images there are.
#include "sbx/sandbox/image_library.hpp"

#include "sbx/images/record.hpp"
#include "sbx/sandbox/image_copy.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/log.hpp"

#include <boost/scope/scope_exit.hpp>

namespace sbx::sandbox {
namespace {

// overlayfs refuses a layer twice, and its upper place hides all that its lower one would show.
void drop_repeats(images::layer_list& layers) {
    images::layer_list distinct;
    for (const images::layer_ptr& one : layers) {
        std::erase(distinct, one);
        distinct.push_back(one);
    }
    layers = std::move(distinct);
}

}  // namespace

image_library::image_library(process::supervisor& parent, images::store opened, image_options options)
    : parent_{parent}, store_{std::move(opened)}, options_{std::move(options)}, ids_{options_.ids} {}

images::image_ptr image_library::find(std::string_view name) const {
    const auto found = store_.all().find(images::short_name(name));
    if (found != store_.all().end()) return found->second;
    sys::fail(
        sys::cause::not_found,
        fmt::format("no such image: {}; add it with PUT /v1/images?name={} and a tar as the body, or pull "
                    "it with POST /v1/images?name={}&source=docker://{}",
                    text::quoted(name), name, name, name));
}

task<> image_library::collect_garbage() {
    const std::vector<std::string> unused = store_.take_garbage();
    try {
        co_await remove_trees(unused);
    } catch (const std::exception& error) {
        log::warn("{}", error.what());
        io::spawn("clean-up",
                  keep_trying("the removal of unused layers", [unused] { return remove_trees(unused); }));
    }
}

task<> image_library::scan(images::layer& one, const images::directory_times* unpacked) {
    images::layer_scan walk =
        co_await io::offload([&] { return images::layer_scan{store_.path_of(one), unpacked}; });
    while (co_await io::offload([&] { return walk.step(); })) co_await io::throw_if_cancelled();
    one.size = walk.size();
}

task<images::image_ptr> image_library::make_and_record(std::string name,
                                                       const std::function<task<>(images::image&)>& make) {
    const auto made = std::make_shared<images::image>(images::image{.name = std::move(name)});
    co_await make(*made);
    drop_repeats(made->layers);
    // Or each sandbox would have to make it, and would list that among its changes.
    if (auto lacking =
            co_await image_copy{store_, made->config, made->layers}.try_out(parent_, options_.ids.first))
        made->layers.push_back(std::move(lacking));
    for (const images::layer_ptr& one : made->layers) {
        if (!one->size) co_await scan(*one, nullptr);
    }
    made->created_at_ms = std::chrono::system_clock::now().time_since_epoch() / 1ms;
    if (made->id.empty()) made->id = images::digest_of(images::to_record(*made));
    co_await collect_garbage();  // Or the archive that held the layers would be written to the disk too.
    co_await io::offload([&] { store_.sync_layers(); });

    const auto turn = co_await changing_records_.lock();
    co_await io::offload([&] { store_.write_record(*made); });
    const auto replaced = store_.remember(made);  // Its layers must stay for as long as its record may.
    co_await io::offload([&] { store_.sync_records(); });
    log::info("image {} added", made->name);
    co_return made;
}

task<images::image_ptr> image_library::publish(std::string name, std::function<task<>(images::image&)> make) {
    images::short_name(name);
    ++at_work_;
    const boost::scope::scope_exit done{[this] {
        --at_work_;
        idle_since_ = io::clock::now();
    }};
    images::image_ptr made;
    std::exception_ptr failure;
    try {
        made = co_await make_and_record(std::move(name), make);
    } catch (...) {
        failure = std::current_exception();
    }
    co_await collect_garbage();
    if (failure) std::rethrow_exception(failure);
    co_return made;
}

task<> image_library::remove(std::string name) {
    {
        const auto turn = co_await changing_records_.lock();
        const images::image_ptr doomed = find(name);
        co_await io::offload([&] { store_.remove_record(name); });
        store_.forget(name);
        co_await io::offload([&] { store_.sync_records(); });
    }
    log::info("image {} deleted", name);
    co_await collect_garbage();
}

}  // namespace sbx::sandbox

// How a pool's sandboxes come to be.
#include "sbx/files/copy.hpp"
#include "sbx/sandbox/pool.hpp"
#include "sbx/sandbox/trial.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/sys/random.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

task<> fill(const files::tree& tree, const member& who, const member* source) {
    files::copy_order order{.from = tree.visible, .to = tree.real, .new_owner = who.uid};
    if (source != nullptr) {
        const std::vector<files::tree>& theirs = source->box->root().trees;
        const auto twin = tree.visible == who.home()
                              ? theirs.begin()
                              : std::ranges::find(theirs, tree.visible, &files::tree::visible);
        if (twin != theirs.end())
            order = {twin->real, tree.real, who.uid, source->uid, source->home(), who.home(), {}};
    }
    if (!order.old_owner && !std::ranges::contains(who.chosen->writable, tree.visible)) co_return;
    std::optional<files::tree_copy> copy;
    // As the source's work, so that deleting the source ends the copy instead of cutting it short unseen.
    co_await (order.old_owner ? source->box : who.box)->work_in_steps([&] {
        if (!copy) copy.emplace(order);
        return copy->step();
    });
}

}  // namespace

pool::pool(process::supervisor& parent, egress_host& ways_out, homes directory,
           std::expected<images::store, std::string> store, pool_options options)
    : parent_{parent}, ways_out_{ways_out}, homes_{std::move(directory)}, options_{std::move(options)},
      uids_{options_.uids}, unavailable_{known_obstacles(parent.host())} {
    if (store) {
        library_.emplace(parent, *std::move(store), options_.images);
    } else {
        unavailable_["images"] = store.error();
    }
}

path_policy pool::path_context() const {
    return {parent_.host().hidden, homes_.path(), options_.token_file, options_.uids.killer()};
}

task<> pool::open() {
    co_await clear_leftovers();
    co_await try_confinement(parent_, {});
    if (const std::string reason = co_await try_private_view(parent_); !reason.empty())
        unavailable_["private_view"] = unavailable_["writable"] = reason;
    if (const std::string reason = co_await try_allowlist(parent_); !reason.empty())
        unavailable_["network_allowlist"] = reason;
    co_await open_library();
    try {
        check_features(options_.defaults, unavailable_);
        check_paths(options_.defaults, path_context());
    } catch (const sys::failure& error) {
        sys::fail_invalid(fmt::format("SBX_SANDBOX_DEFAULTS: {}", error.what()));
    }
    empty_since_ = io::clock::now();
}

task<> pool::build_one(member& who, const member* source, std::size_t batch_size) {
    std::vector<files::tree> trees = homes_.trees_of(who.id, *who.chosen);
    co_await io::offload([&] {
        who.uid = uids_.take().value_or(0);
        if (who.uid != 0) homes::make(trees, who.uid);
    });
    if (who.uid == 0) co_return;
    who.box = assemble(who, std::move(trees), {parent_, ways_out_, options_.passed});
    who.box->on_command = [this] { guard_.wake(); };
    // A lone sandbox is about to be used. Its keeper starts while the home is being filled.
    if (batch_size == 1) who.box->keeper().warm_up();
    for (const files::tree& tree : who.box->root().trees) co_await fill(tree, who, source);
    co_await io::offload([&] { homes::make_own_directories(who.box->root().trees[0].real, who.uid); });
}

task<> pool::build_all(const batch& made, const member* source) {
    if (made.empty()) co_return;
    const std::optional<std::string>& image = made[0]->chosen->image;
    images::image_ptr start;
    if (image && source != nullptr) {
        const auto copied = std::make_shared<images::image>();
        co_await copy_state(*source, *copied);
        start = copied;
    } else if (image) {
        start = library().find(*image);
    }
    if (image && made[0]->chosen->network.access == confine::network_access::allowlist && !start->proxy_layer)
        co_await make_proxy_layer(*start);
    co_await io::for_each_index(made.size(), io::file_workers - 1, [&](std::size_t i) {
        return image ? build_from_image(*made[i], *start, made.size())
                     : build_one(*made[i], source, made.size());
    });
}

task<> pool::build(settings wanted, std::size_t count, batch& made) {
    const std::shared_ptr<member> source = wanted.from ? find(*wanted.from) : nullptr;
    if (wanted.from && !source) throw deleted();
    std::optional<sandbox::lease> source_in_use;
    if (source) source_in_use.emplace(source->box, [] {});

    const auto chosen = std::make_shared<const settings>(std::move(wanted));
    for (std::size_t i = std::min(count, options_.capacity - places_taken_); i > 0; --i) {
        const std::string id = sys::random_hex(16);
        // In a view the name has an account, which the source's files may know, as a database's roles do.
        const std::string account = source && chosen->has_private_view() ? source->account : "sbx-" + id;
        made.push_back(std::make_shared<member>(
            member{.id = id, .token = sys::random_hex(64), .account = account, .chosen = chosen}));
    }
    places_taken_ += made.size();
    std::exception_ptr failure;
    try {
        co_await build_all(made, source.get());
        release_places(std::erase_if(made, [](const auto& who) { return who->uid == 0; }));
        // The start-up tried the plain policy, also with an allowlist, and an image was tried when it was
        // added. Anything more is tried now, once for the batch.
        if (!made.empty() && !chosen->image) {
            const confine::policy& policy = made[0]->box->keeper().policy();
            const confine::policy tried{.uid = policy.uid,
                                        .network = policy.proxy_port != 0 ? policy.network
                                                                          : confine::network_access::all,
                                        .proxy_port = policy.proxy_port,
                                        .writable = policy.writable};
            if (policy != tried) co_await made[0]->box->keeper().verify();
        }
        if (chosen->image) co_await library().collect_garbage();  // Such as layers that have been merged.
        if (closed_) sys::fail(sys::cause::exhausted, "the server is shutting down");
    } catch (...) {
        failure = std::current_exception();
    }
    if (!failure) co_return;
    try {
        co_await tear_down_all(std::move(made), process::exit_reason::killed);
    } catch (const std::exception& error) {
        log::warn("{}", error.what());
    }
    if (chosen->image) co_await library().collect_garbage();
    std::rethrow_exception(failure);
}

task<pool::batch> pool::create(settings wanted, std::size_t count) {
    check_features(wanted, unavailable_);
    if (wanted.names_paths()) co_await io::offload([&] { check_paths(wanted, path_context()); });
    batch made;
    co_await io::shielded(build(std::move(wanted), count, made));
    if (co_await io::is_cancelled()) {  // Nobody would know of them.
        co_await io::shielded(tear_down_all(std::exchange(made, {}), process::exit_reason::killed));
        co_await io::throw_if_cancelled();
    }
    for (const auto& who : made) {
        members_[who->id] = who;
        log::info("sandbox {} created (uid {})", who->id, who->uid);
        if (who->chosen->idle_timeout_secs > 0) io::spawn("idle watch", evict_when_idle(who));
    }
    co_return made;
}

std::shared_ptr<member> pool::find(std::string_view id) const {
    const auto found = members_.find(id);
    return found == members_.end() ? nullptr : found->second;
}

}  // namespace sbx::sandbox

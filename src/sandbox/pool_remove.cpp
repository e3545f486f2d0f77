// How a pool's sandboxes end. A uid is reused only once nothing of its last sandbox is left.
#include "sbx/sandbox/pool.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"

namespace sbx::sandbox {

task<> pool::clear_leftovers() {
    const std::map<std::string, uid_t> found = homes_.leftovers(options_.uids);
    if (found.empty()) co_return;
    std::set<uid_t> owners;
    for (const auto& [id, uid] : found) {
        if (uid == 0 || sys::has_account(uid)) continue;
        co_await parent_.purge({.uid = uid, .killer = options_.uids.killer(), .kills_processes = true});
        owners.insert(uid);
    }
    co_await remove_temporary_files_of(owners);
    for (const auto& [id, uid] : found) {
        if (uid == 0 || owners.contains(uid)) co_await remove_trees(homes_.removal_order(id));
    }
    log::info("cleared {} sandboxes that an earlier run left behind", owners.size());
}

void pool::release_places(std::size_t count) {
    places_taken_ -= count;
    if (count == 0 || places_taken_ > 0) return;
    empty_since_ = io::clock::now();
    emptied_.notify();
}

// What the uid has outside its home. Returns false if some of that is not the sandbox's.
task<bool> pool::remove_shared_leftovers(const member& who) {
    // The sandbox's own processes are gone, so this is another container's, or an account's that no file
    // lists.
    if (sys::has_processes(who.uid)) co_return false;
    const time_t since = std::chrono::floor<std::chrono::seconds>(who.owns_files_since).count() -
                         1;  // SysV's clock is coarser still.
    if (!who.chosen->has_private_view()) co_await parent_.purge({who.uid, options_.uids.killer(), since});
    if (!who.chosen->uses_host_tmp() && parent_.host().landlock_abi > 0) co_return true;
    co_return (co_await remove_temporary_files_of({who.uid}, who.owns_files_since)).empty();
}

task<> pool::clean_up(member& who, process::exit_reason why) {
    if (who.uid == 0) co_return;
    if (who.box) co_await who.box->close(why);
    if (who.chosen->image) {  // Its namespaces took everything else with them.
        who.image.reset();
        co_await library().collect_garbage();
        co_return library().ids().give_back(who.uid);
    }
    const bool is_ours_alone = co_await remove_shared_leftovers(who);
    const io::worker_owned held{std::make_shared<std::vector<sys::unique_fd>>()};
    const bool is_gone = !who.chosen->has_private_view() && co_await io::offload([&] {
        return homes_.remove_if_untouched(who.id, *held.object);
    });
    if (!is_gone) co_await remove_trees(homes_.removal_order(who.id));
    if (is_ours_alone) co_return uids_.give_back(who.uid);
    log::warn("uid {} is retired: it has a process or a temporary file that sandbox {} could not claim",
              who.uid, who.id);
}

task<> pool::tear_down(std::shared_ptr<member> who, process::exit_reason why) {
    try {
        co_await clean_up(*who, why);
    } catch (const std::exception& error) {
        io::spawn("clean-up", keep_trying("the removal of sandbox " + who->id,
                                          [this, who, why] { return clean_up(*who, why); }));
        release_places(1);
        sys::fail(
            sys::cause::exhausted,
            fmt::format("sandbox {} is closed, and its removal will be retried: {}", who->id, error.what()));
    }
    release_places(1);
}

task<> pool::tear_down_all(batch doomed, process::exit_reason why) {
    // One failure must not spare the rest.
    std::exception_ptr failure;
    const auto one =
        [&](std::size_t i) -> task<> {  // NOLINT(*-capturing-lambda-coroutines): it outlives its calls.
        try {
            co_await tear_down(std::move(doomed[i]), why);
        } catch (const sys::failure&) {
            failure = std::current_exception();
        }
    };
    co_await io::for_each_index(doomed.size(), io::file_workers - 1, std::cref(one));
    if (failure) std::rethrow_exception(failure);
}

task<> pool::remove(std::shared_ptr<member> who, process::exit_reason why) {
    if (members_.erase(who->id) == 0) throw deleted();
    co_await io::shielded(tear_down(who, why));
    log::info("sandbox {} deleted", who->id);
}

task<std::size_t> pool::remove(batch doomed, process::exit_reason why) {
    std::erase_if(doomed, [this](const auto& who) { return members_.erase(who->id) == 0; });
    const std::size_t count = doomed.size();
    co_await io::shielded(tear_down_all(std::move(doomed), why));
    if (count > 0) log::info("{} sandboxes deleted", count);
    co_return count;
}

task<std::size_t> pool::remove_all(process::exit_reason why) {
    batch everyone;
    for (const auto& [id, who] : members_) everyone.push_back(who);
    return remove(std::move(everyone), why);
}

task<> pool::close() {
    closed_ = true;
    co_await remove_all(process::exit_reason::shutdown);
    while (places_taken_ > 0) co_await emptied_.wait();
}

task<> pool::evict_when_idle(std::shared_ptr<member> who) {
    const std::chrono::seconds timeout{who->chosen->idle_timeout_secs};
    co_await who->box->until_idle(timeout);
    if (!find(who->id)) co_return;
    log::info("sandbox {} has been idle for {} s", who->id, timeout.count());
    co_await remove(who, process::exit_reason::killed);
}

task<> pool::until_empty_for(io::clock::duration timeout) {
    for (;;) {
        const io::deadline idle_at =
            std::max(empty_since_, library_ ? library_->idle_since() : empty_since_) + timeout;
        if (places_taken_ == 0 && io::clock::now() >= idle_at) co_return;
        co_await emptied_.wait(places_taken_ > 0 ? io::never : idle_at);
    }
}

}  // namespace sbx::sandbox

#include "sbx/sandbox/runs.hpp"

#include "sbx/sys/log.hpp"

namespace sbx::sandbox {

run_outcome run::outcome() const {
    if (!command || !command->record()) return cancelled ? run_outcome::cancelled : run_outcome::failed;
    switch (command->record().value().reason) {
        case process::exit_reason::exited:
        case process::exit_reason::signaled: return run_outcome::completed;
        case process::exit_reason::timeout: return run_outcome::timeout;
        case process::exit_reason::killed:
        case process::exit_reason::out_of_memory:
        case process::exit_reason::shutdown: return run_outcome::cancelled;
    }
    std::unreachable();
}

std::shared_ptr<run> runs::admit(const std::string& id) {
    if (shutting_down_) sys::fail(sys::cause::exhausted, "the server is shutting down");
    if (going_.size() >= slots_)
        sys::fail(sys::cause::exhausted, fmt::format("all {} slots are busy", slots_));
    return going_[id] = std::make_shared<run>(id);
}

task<std::optional<running>> runs::start(run& one, run_setup setup, exec_request request) try {
    setup.is_alone = going_.size() == 1;
    co_await workspace_.prepare(one.place, std::move(setup));
    if (one.cancelled) co_return std::nullopt;
    if (!one.place.script_path.empty())
        std::get<argument_list>(request.program).push_back(one.place.script_path);
    running started = co_await one.place.box->run(std::move(request));
    one.command = started.entry->run;
    one.progressed.notify();
    if (one.cancelled) one.command->stop(process::exit_reason::killed);
    co_return started;
} catch (...) {
    one.cancelled = false;  // It never started, and this failure is its answer.
    throw;
}

task<> runs::retire(run& one) {
    one.retired = true;
    one.progressed.notify();
    try {
        co_await io::shielded(workspace::dispose(one.place));
        if (one.command) co_await io::shielded(one.command->kill(process::exit_reason::killed));
    } catch (const std::exception& error) {
        log::warn("a run was not fully cleared away: {}", error.what());  // Its result still stands.
    }
    going_.erase(one.id);
}

task<bool> runs::cancel(std::string_view id) {
    const auto found = going_.find(id);
    const std::shared_ptr<run> one = found == going_.end() ? nullptr : found->second;
    if (!one || one->retired || (one->command && one->command->record())) co_return false;
    one->cancelled = true;
    co_await one->progressed.wait_for([&] { return one->command || one->retired; });
    if (one->command) co_await one->command->kill(process::exit_reason::killed);
    co_return one->outcome() == run_outcome::cancelled;
}

void runs::expect_shutdown() {
    shutting_down_ = true;
    for (const auto& [id, one] : going_) {
        one->cancelled = true;
        if (one->command) one->command->expect_end(process::exit_reason::shutdown);
    }
}

// Each request clears its own run away, which can take long for a large tree.
task<> runs::until_none_is_left() const {
    while (!going_.empty()) co_await io::sleep_for(2ms);
}

}  // namespace sbx::sandbox

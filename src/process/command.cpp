#include "sbx/process/command.hpp"

#include "sbx/sys/log.hpp"

#include <sys/wait.h>

#include <csignal>

namespace sbx::process {
namespace {

// How long the exit record waits for children that still hold the pipes.
constexpr auto linger = 250ms;

// Time that they spend waiting for a slow client is not counted, until they have written this much more.
constexpr std::uint64_t max_linger_bytes = 16 << 20;

}  // namespace

command::command(std::shared_ptr<keeper_slot> keeper, run_options options)
    : keeper_{std::move(keeper)}, options_{std::move(options)},
      output_{std::make_shared<capture>(options_.format,
                                        options_.keep_output ? &keeper_->parent().budget : nullptr)} {
    if (options_.timeout) deadline_ = asked_at_ + *options_.timeout;
}

void command::start(launch_order order, std::function<void(const command&)> on_end) {
    on_end_ = std::move(on_end);
    child_->mark = keeper_->marks().next();
    io::spawn("command", live(shared_from_this(), std::move(order)));
}

task<> command::live(std::shared_ptr<command> self, launch_order order) {
    supervisor& parent = self->keeper_->parent();
    ++parent.totals.running;
    try {
        co_await self->launch(std::move(order));
        self->started_ = true;
        self->progressed_.notify();
        log::debug("process ", self->child_->host_pid, " started");
        if (self->options_.input) io::spawn("stdin", feed(self));
        co_await self->supervise();
    } catch (const std::exception& error) {
        if (self->started_) log::warn("process ", self->child_->host_pid, ": ", error.what());
        self->start_failure_ = std::current_exception();
        self->signal(SIGKILL);
    }
    --parent.totals.running;
    const auto known = parent.children.find(self->child_->host_pid);
    if (known != parent.children.end() && known->second.lock() == self->child_) parent.children.erase(known);
    self->finish();
}

task<> command::feed(std::shared_ptr<command> self) {
    const std::string bytes = std::exchange(self->options_.input, std::nullopt).value();
    co_await self->input_.write(bytes);
    if (!self->keeps_stdin()) self->input_.close();
}

task<> command::await_exit(io::deadline until) {
    child& state = *child_;
    while (!state.exit && (!stop_wanted_ || tree_killed_) && io::clock::now() < until) {
        // A keeper can die after reaping a child and before saying so.
        if (state.keeper_lost && !state.handle.signal(0)) state.exit = {.status = SIGKILL};
        if (!state.exit)
            co_await state.changed.wait(state.keeper_lost ? std::min(until, io::after(50ms)) : until);
    }
}

task<> command::supervise() {
    co_await await_exit(deadline_);
    if (!child_->exit) {
        stop(exit_reason::timeout);
        co_await kill_tree();
        co_await await_exit(io::after(1s));
        // Nothing exits of its own accord under SIGKILL, so it was over before the kill came.
        const bool had_no_warning = options_.grace == 0s && end_reason_ != exit_reason::shutdown;
        if (had_no_warning && child_->exit && WIFEXITED(child_->exit->status)) end_reason_.reset();
    }
    exited_at_ = io::clock::now();
    output_->take_the_rest();
    // Under gVisor a terminal does not tell that its other end has closed.
    bool is_deserted = false;
    if (options_.terminal && output_->has_open_pipes()) {
        sys::process_tree tree = keeper_->tree_of(child_);
        is_deserted = !co_await signal_tree(tree, 0);
    }
    if (output_->has_open_pipes() && !tree_killed_ && !is_deserted) co_await await_last_output();
    if (options_.kill_survivors) co_await keeper_->close();
    output_->take_the_rest();
    if (is_deserted) output_->hang_up();
}

task<> command::await_last_output() {
    const std::uint64_t last_byte = output_->total_bytes() + max_linger_bytes;
    for (io::clock::duration left = linger; left > 0s && output_->has_open_pipes();) {
        const io::deadline began = io::clock::now();
        co_await child_->changed.wait(began + std::min<io::clock::duration>(left, 25ms));
        const bool is_held_back = output_->holds_back_a_writer();
        const bool may_wait = !stop_wanted_ && began < deadline_ && output_->total_bytes() < last_byte;
        if (!is_held_back || !may_wait) left -= io::clock::now() - began;
        cut_output_ = cut_output_ || (is_held_back && !may_wait);
    }
    cut_output_ = cut_output_ && output_->has_open_pipes();
}

task<> command::kill_tree() {
    sys::process_tree tree = keeper_->tree_of(child_);
    kill_at_ = std::min(kill_at_, io::after(options_.grace));
    // An empty keeper is proof enough, and saves a search.
    const auto is_gone = [this] { return !keeper_->may_have_processes(); };
    int gentle = SIGTERM;
    for (io::clock::duration pause = 1ms; !is_gone();
         pause = std::min<io::clock::duration>(2 * pause, 50ms)) {
        const io::deadline now = io::clock::now();
        if (now >= kill_at_ + 10s) {
            log::warn("some descendants of process ", child_->host_pid, " do not end");
            break;
        }
        const int number = now >= kill_at_ ? SIGKILL : std::exchange(gentle, 0);
        if (!co_await signal_tree(tree, number)) break;
        if (number == SIGKILL) child_->handle.signal_group(number);  // In case the search has failed.
        // Its pipes close before its exit is reported, and a search in between would be wasted.
        const auto has_news = [&, was_running = !child_->exit] {
            return is_gone() || (was_running && child_->exit);
        };
        co_await child_->changed.wait_for(has_news, io::after(pause));
    }
    killed_tree_ = {.cpu_ms = static_cast<std::uint64_t>(tree.cpu().count()),
                    .max_rss_kb = tree.max_rss_kb()};
    tree_killed_ = true;
}

void command::finish() {
    input_.close();
    large_input_ = {};
    child_->handle = {};
    if (end_reason_ && !remark_.empty())
        output_->remark(options_.merge_stderr || options_.terminal ? source::out : source::err, remark_);
    output_->finish();
    if (started_) {
        const keeper::exit_status how = child_->exit.value_or(keeper::exit_status{.status = SIGKILL});
        const bool exited = WIFEXITED(how.status);
        const output_filter& out = output_->filter(source::out);
        const output_filter& err = output_->filter(source::err);
        record_ = {.reason = end_reason_.value_or(exited ? exit_reason::exited : exit_reason::signaled),
                   .exit_code = exited ? std::optional{WEXITSTATUS(how.status)} : std::nullopt,
                   .signal = exited ? std::nullopt : std::optional{WTERMSIG(how.status)},
                   .duration = std::chrono::duration_cast<std::chrono::microseconds>(
                       std::max(exited_at_, asked_at_) - asked_at_),
                   .cpu_ms = std::max(how.cpu_ms, killed_tree_.cpu_ms),
                   .max_rss_kb = std::max(how.max_rss_kb, killed_tree_.max_rss_kb),
                   .stdout_bytes = out.total_bytes(),
                   .stderr_bytes = err.total_bytes(),
                   .truncated = out.is_truncated() || err.is_truncated() || cut_output_};
        command_totals& totals = keeper_->parent().totals;
        totals.by_reason.count(name_of(record_->reason));
        totals.durations.observe(record_->duration);
        log::debug("process ", child_->host_pid, " ended: ", name_of(record_->reason));
    } else {
        // If the keeper starts it after all, it finds that nobody wants it.
        child_ = std::make_shared<child>(child_->mark, 0, 0, sys::process_handle{}, child_->start);
    }
    progressed_.notify();
    std::exchange(on_end_, nullptr)(*this);
}

task<> command::until_started(std::function<bool()> is_abandoned) {
    while (!started_ && !start_failure_) {
        if (!co_await progressed_.wait(io::after(1s)) && is_abandoned && is_abandoned())
            stop(exit_reason::killed);
    }
    if (!started_) std::rethrow_exception(start_failure_);
}

task<bool> command::until_finished(io::deadline until) {
    return progressed_.wait_for([this] { return record_ || start_failure_; }, until);
}

void command::expect_end(exit_reason why) noexcept {
    if (!end_reason_ && !child_->exit && !record_) end_reason_ = why;
}

void command::stop(exit_reason why, std::string remark) {
    expect_end(why);
    if (why == exit_reason::out_of_memory) kill_at_ = std::min(kill_at_, io::clock::now());
    if (!std::exchange(stop_wanted_, true)) remark_ = std::move(remark);
    child_->changed.notify();
}

task<> command::kill(exit_reason why) {
    const std::shared_ptr<command> self = shared_from_this();
    stop(why);
    co_await until_finished();
    if (started_ && !tree_killed_) co_await kill_tree();
}

bool command::signal(int number) noexcept {
    if (!is_running()) return false;
    child_->handle.signal_group(number);
    return true;
}

}  // namespace sbx::process

#include "sbx/process/command.hpp"

#include "sbx/sys/log.hpp"

#include <sys/wait.h>

#include <csignal>

namespace sbx::process {
namespace {

// How long the exit record waits for children that still hold the pipes.
constexpr auto linger = 250ms;

}  // namespace

command::command(std::shared_ptr<keeper_slot> keeper, run_options options)
    : keeper_{std::move(keeper)}, options_{std::move(options)},
      output_{std::make_shared<capture>(options_.format,
                                        options_.keep_output ? &keeper_->parent().budget : nullptr)} {
    child_->mark = new_mark();
    if (options_.timeout) deadline_ = asked_at_ + *options_.timeout;
}

void command::start(launch_order order, std::function<void(const command&)> on_end) {
    on_end_ = std::move(on_end);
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
        if (state.keeper_lost && ::kill(state.host_pid, 0) < 0) state.exit = {.status = SIGKILL};
        if (!state.exit)
            co_await state.changed.wait(state.keeper_lost ? std::min(until, io::after(50ms)) : until);
    }
}

task<> command::supervise() {
    co_await await_exit(deadline_);
    if (!child_->exit) {
        stop(exit_reason::timeout);
        co_await kill_tree(end_reason_ == exit_reason::out_of_memory ? 0s : options_.grace);
        co_await await_exit(io::after(1s));
    }
    exited_at_ = io::clock::now();
    if (options_.kill_survivors) co_await keeper_->close();
    output_->take_the_rest();
    if (output_->has_open_pipes()) {
        co_await child_->changed.wait_for([this] { return !output_->has_open_pipes(); }, exited_at_ + linger);
        output_->take_the_rest();
    }
}

task<> command::kill_tree(io::clock::duration grace) {
    const process_tree tree{child_->mark, child_->exit ? 0 : child_->host_pid, keeper_->uid()};
    const io::deadline kill_at = io::after(grace);
    int number = grace > 0s ? SIGTERM : SIGKILL;
    // An empty keeper is proof enough, and saves a search.
    const auto is_gone = [this] { return !keeper_->has_processes() && !keeper_->has_left_orphans(); };
    for (io::clock::duration pause = 1ms; !is_gone();
         pause = std::min<io::clock::duration>(2 * pause, 50ms)) {
        if (co_await keeper_->parent().trees.signal(tree, number) == 0) break;
        // Its pipes close before its exit is reported, and a search in between would be wasted.
        const auto has_news = [&, was_running = !child_->exit] {
            return is_gone() || (was_running && child_->exit);
        };
        co_await child_->changed.wait_for(has_news, io::after(pause));
        const io::deadline now = io::clock::now();
        number = now >= kill_at ? SIGKILL : 0;
        if (now >= kill_at + 10s) {
            log::warn("some descendants of process ", child_->host_pid, " do not end");
            break;
        }
    }
    tree_killed_ = true;
}

void command::finish() {
    input_.close();
    if (end_reason_ && !remark_.empty()) output_->remark(remark_);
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
                   .cpu_ms = how.cpu_ms,
                   .max_rss_kb = how.max_rss_kb,
                   .stdout_bytes = out.total_bytes(),
                   .stderr_bytes = err.total_bytes(),
                   .truncated = out.is_truncated() || err.is_truncated()};
        command_totals& totals = keeper_->parent().totals;
        totals.by_reason.count(name_of(record_->reason));
        totals.durations.observe(record_->duration);
        log::debug("process ", child_->host_pid, " ended: ", name_of(record_->reason));
    } else {
        // If the keeper starts it after all, it finds that nobody wants it.
        child_ = std::make_shared<child>(child_->mark, 0, 0, child_->start);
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
    if (!std::exchange(stop_wanted_, true)) remark_ = std::move(remark);
    child_->changed.notify();
}

task<> command::kill(exit_reason why) {
    const std::shared_ptr<command> self = shared_from_this();
    stop(why);
    co_await until_finished();
    if (started_ && !tree_killed_) co_await kill_tree(options_.grace);
}

bool command::signal(int number) noexcept {
    if (!started_ || child_->exit || record_) return false;
    ::kill(-child_->host_pid, number);
    return true;
}

}  // namespace sbx::process

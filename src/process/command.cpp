#include "sbx/process/command.hpp"

#include "sbx/sys/log.hpp"

#include <sys/wait.h>

#include <csignal>

namespace sbx::process {

command::command(std::shared_ptr<keeper_slot> keeper, run_options options)
    : keeper_{std::move(keeper)}, options_{std::move(options)},
      output_{std::make_shared<capture>(options_.format,
                                        options_.keep_output ? &keeper_->parent().budget : nullptr)},
      life_{io::clock::now(), options_.timeout, options_.grace} {}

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
        self->life_.start();
        self->progressed_.notify();
        log::debug("process {} started", self->child_->host_pid);
        if (self->options_.input) io::spawn("stdin", feed(self, std::move(self->options_.input_memory)));
        self->options_.input_memory.reset();
        co_await self->supervise();
    } catch (const std::exception& error) {
        if (self->has_started()) log::warn("process {}: {}", self->child_->host_pid, error.what());
        self->start_failure_ = std::current_exception();
        self->signal(SIGKILL);
    }
    --parent.totals.running;
    const auto known = parent.children.find(self->child_->host_pid);
    if (known != parent.children.end() && known->second.lock() == self->child_) parent.children.erase(known);
    self->finish();
}

task<> command::feed(std::shared_ptr<command> self, std::shared_ptr<void> /*memory*/) {
    const std::string bytes = std::exchange(self->options_.input, std::nullopt).value();
    co_await self->input_.write(bytes);
    if (!self->keeps_stdin()) self->input_.close();
}

task<> command::await_exit(io::deadline until) {
    child& state = *child_;
    while (!state.exit && (!life_.is_stopping() || killed_tree_) && io::clock::now() < until) {
        // A keeper can die after reaping a child and before saying so.
        if (state.keeper_lost && !state.handle.signal(0)) state.exit = {.status = SIGKILL};
        if (!state.exit)
            co_await state.changed.wait(state.keeper_lost ? std::min(until, io::after(50ms)) : until);
    }
}

task<> command::supervise() {
    co_await await_exit(life_.deadline());
    if (!child_->exit) {
        life_.check_timeout(io::clock::now());
        co_await kill_tree();
        co_await await_exit(io::after(1s));
    }
    life_.exit(child_->exit ? child_->exit->status : SIGKILL, io::clock::now());
    output_->take_the_rest();
    // Under gVisor a terminal does not tell that its other end has closed.
    bool is_deserted = false;
    if (options_.terminal && output_->has_open_pipes()) {
        sys::process_tree tree = keeper_->tree_of(child_);
        is_deserted = !co_await signal_tree(tree, 0);
    }
    if (output_->has_open_pipes() && !killed_tree_ && !is_deserted) co_await await_last_output();
    if (options_.kill_survivors) co_await keeper_->close();
    output_->take_the_rest();
    if (is_deserted) output_->hang_up();
}

task<> command::await_last_output() {
    const std::uint64_t bytes_at_exit = output_->total_bytes();
    do {
        co_await child_->changed.wait(io::after(25ms));
    } while (output_->has_open_pipes() &&
             life_.linger(io::clock::now(),
                          {output_->total_bytes() - bytes_at_exit, output_->holds_back_a_writer()}));
}

task<> command::kill_tree() {
    sys::process_tree tree = keeper_->tree_of(child_);
    const io::deadline give_up = std::max(life_.kill_at(), io::clock::now()) + 10s;
    // An empty keeper is proof enough, and saves a search.
    const auto is_gone = [this] { return !keeper_->may_have_processes(); };
    int gentle = SIGTERM;
    for (io::clock::duration pause = 1ms; !is_gone();
         pause = std::min<io::clock::duration>(2 * pause, 50ms)) {
        const io::deadline now = io::clock::now();
        if (now >= give_up) {
            log::warn("some descendants of process {} do not end", child_->host_pid);
            break;
        }
        const int number = now >= life_.kill_at() ? SIGKILL : std::exchange(gentle, 0);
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
}

void command::finish() {
    life_.end();
    input_.close();
    large_input_ = {};
    child_->handle = {};
    if (life_.end_reason() && !remark_.empty())
        output_->remark(options_.merge_stderr || options_.terminal ? source::out : source::err, remark_);
    output_->finish();
    if (has_started()) {
        const keeper::exit_status tree = killed_tree_.value_or(keeper::exit_status{});
        const keeper::exit_status how = child_->exit.value_or(keeper::exit_status{.status = SIGKILL});
        const bool exited = WIFEXITED(how.status);
        const output_filter& out = output_->filter(source::out);
        const output_filter& err = output_->filter(source::err);
        record_ = {.reason =
                       life_.end_reason().value_or(exited ? exit_reason::exited : exit_reason::signaled),
                   .exit_code = exited ? std::optional{WEXITSTATUS(how.status)} : std::nullopt,
                   .signal = exited ? std::nullopt : std::optional{WTERMSIG(how.status)},
                   .duration = std::chrono::duration_cast<std::chrono::microseconds>(life_.duration()),
                   .cpu_ms = std::max(how.cpu_ms, tree.cpu_ms),
                   .max_rss_kb = std::max(how.max_rss_kb, tree.max_rss_kb),
                   .stdout_bytes = out.total_bytes(),
                   .stderr_bytes = err.total_bytes(),
                   .truncated = out.is_truncated() || err.is_truncated() ||
                                (life_.has_cut_output() && output_->has_open_pipes())};
        command_totals& totals = keeper_->parent().totals;
        totals.by_reason.count(name_of(record_->reason));
        totals.durations.observe(record_->duration);
        log::debug("process {} ended: {}", child_->host_pid, name_of(record_->reason));
    } else {
        // If the keeper starts it after all, it finds that nobody wants it.
        child_ = std::make_shared<child>(child_->mark, 0, 0, sys::process_handle{}, child_->start);
    }
    progressed_.notify();
    std::exchange(on_end_, nullptr)(*this);
}

task<> command::until_started() {
    while (life_.current() == phase::starting) co_await progressed_.wait();
    if (life_.current() == phase::failed) std::rethrow_exception(start_failure_);
}

task<bool> command::until_finished(io::deadline until) {
    return progressed_.wait_for([this] { return life_.current() >= phase::ended; }, until);
}

void command::expect_end(exit_reason why) noexcept {
    if (!child_->exit) life_.expect_end(why);
}

void command::stop(exit_reason why, std::string remark) {
    if (!life_.is_stopping()) remark_ = std::move(remark);
    // The exit may have been reported in this very turn of the loop.
    if (child_->exit && life_.current() == phase::running) life_.exit(child_->exit->status, io::clock::now());
    life_.stop(why, io::clock::now());
    child_->changed.notify();
}

task<> command::kill(exit_reason why) {
    const std::shared_ptr<command> self = shared_from_this();
    stop(why);
    co_await until_finished();
    if (has_started() && !killed_tree_) co_await kill_tree();
}

void command::abandon() noexcept try {
    stop(exit_reason::killed);
    io::spawn("kill", [](std::shared_ptr<command> self) -> task<> {
        co_await self->kill(exit_reason::killed);
    }(shared_from_this()));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `stop` has done most of it.
}

bool command::signal(int number) noexcept {
    if (!is_running()) return false;
    child_->handle.signal_group(number);
    return true;
}

}  // namespace sbx::process

// How a command comes to run: its descriptors, the request to the keeper, and what went wrong.
#include "sbx/keeper/wire.hpp"
#include "sbx/process/command.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <csignal>

namespace sbx::process {
namespace {

[[noreturn]] void fail_to_spawn(const keeper::spawn& wanted, const keeper::started& outcome) {
    const auto context = [&]() -> std::string {
        switch (outcome.failed) {
            case keeper::step::directory:
                return fmt::format("cannot enter the directory {}: ", text::quoted(wanted.directory));
            case keeper::step::identity: return fmt::format("cannot become uid {}: ", wanted.uid);
            case keeper::step::confinement: return "cannot enter its confinement: ";
            case keeper::step::limits: return "cannot set its limits: ";
            default: return outcome.error == EAGAIN ? "the limit on processes is reached: " : "";
        }
    };
    const bool host_is_full =
        outcome.failed == keeper::step::fork || outcome.failed == keeper::step::descriptors;
    refuse_to_spawn(wanted, host_is_full ? sys::cause::exhausted : sys::cause::cannot_start,
                    context() + sys::describe_errno(outcome.error), outcome.error);
}

}  // namespace

void refuse_to_spawn(const keeper::spawn& wanted, sys::cause kind, std::string_view why, int error_number) {
    sys::fail(kind, fmt::format("failed to spawn {}: {}", text::quoted(wanted.argv.at(0)), why),
              error_number);
}

std::shared_ptr<outgoing> command::connect(launch_order& order) {
    keeper::spawn& wanted = order.spawn;
    auto request = std::make_shared<outgoing>();
    const auto hand_over = [&](int target, sys::unique_fd file) {
        // Otherwise the command could not reopen it, as /dev/stdout does.
        if (wanted.changes_identity)
            sys::check(::fchown(file.raw(), wanted.uid, wanted.gid), "give a pipe to the command");
        wanted.targets.push_back(target);
        request->fds.push_back(std::move(file));
    };
    const auto listen = [&](source from, sys::unique_fd end) {
        sys::set_nonblocking(end);
        output_->watch(from, std::move(end), [state = child_] { state->changed.notify(); });
    };
    const auto add_output_pipe = [&](source from, int target) {
        sys::pipe_ends ends = sys::make_pipe();
        hand_over(target, std::move(ends.write));
        listen(from, std::move(ends.read));
    };

    if (options_.terminal) {
        terminal_ends ends = open_terminal(*options_.terminal, order.image_root.get());
        input_.open(sys::duplicate(ends.master), input::kind::terminal);
        hand_over(STDIN_FILENO, sys::duplicate(ends.slave));
        hand_over(STDOUT_FILENO, std::move(ends.slave));
        listen(source::out, std::move(ends.master));
    } else {
        if (options_.input || options_.keep_stdin) {
            sys::pipe_ends ends = sys::make_pipe();
            sys::set_nonblocking(ends.write);
            if (options_.expects_bulk_input ||
                (options_.input && options_.input->size() > sys::large_pipe_bytes / 4))
                large_input_ = large_pipe::of(ends.write);
            input_.open(std::move(ends.write), input::kind::pipe);
            hand_over(STDIN_FILENO, std::move(ends.read));
        }
        add_output_pipe(source::out, STDOUT_FILENO);
    }
    if (options_.terminal || options_.merge_stderr) {
        hand_over(STDERR_FILENO, sys::duplicate(request->fds.back()));
    } else {
        add_output_pipe(source::err, STDERR_FILENO);
    }
    for (auto& [target, file] : order.extra_fds) hand_over(target, std::move(file));

    wanted.id = child_->mark;
    wanted.on_terminal = options_.terminal.has_value();
    request->bytes = keeper::wire::encode(keeper::request{wanted});
    return request;
}

task<> command::await_start() {
    child& state = *child_;
    io::deadline give_up = io::never;
    // Emulators let a parent run on after vfork, so there the birth can come second.
    const auto is_settled = [&] {
        return state.start && (state.host_pid != 0 || state.start->failed != keeper::step::none);
    };
    while (!is_settled() && !state.refusal && !state.keeper_lost) {
        if (co_await state.changed.wait(io::after(250ms))) continue;
        // A sandbox can stop the child between fork and exec, and with it the keeper.
        const io::deadline now = io::clock::now();
        life_.check_timeout(now);
        state.handle.signal(life_.is_stopping() ? SIGKILL : SIGCONT);
        if (life_.is_stopping()) give_up = std::min(give_up, now + 2s);
        if (now >= give_up) co_return withdraw();
    }
}

// A refusal invites a retry, so the command must not run when its keeper wakes. A child reports its birth
// and then looks at its stdout: either it finds that closed, or its report is already waiting here.
void command::withdraw() {
    if (child_->host_pid != 0) return;
    input_.close();
    output_->hang_up();
    keeper_->read_reports();
}

task<> command::launch(launch_order order) {
    const std::shared_ptr<outgoing> request = connect(order);
    child& state = *child_;
    // Until the child is born nothing has happened, so a keeper that has just died costs only a retry.
    for (int attempt = 0; attempt == 0 || (attempt < 4 && state.keeper_lost && state.host_pid == 0);
         ++attempt) {
        state.keeper_lost = false;
        co_await keeper_->spawn(child_, request);
        co_await await_start();
        if (state.refusal) std::rethrow_exception(state.refusal);
    }
    if (state.start && state.start->failed != keeper::step::none) fail_to_spawn(order.spawn, *state.start);
    if (state.host_pid == 0)
        refuse_to_spawn(order.spawn, sys::cause::exhausted, "the sandbox's keeper does not answer");
}

}  // namespace sbx::process

#include "sbx/sandbox/sandbox.hpp"

#include "sbx/sandbox/launch.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/scope/scope_exit.hpp>

namespace sbx::sandbox {

sys::failure deleted() {
    return {sys::cause::sandbox_deleted, "sandbox has been deleted"};
}

sandbox::sandbox(std::shared_ptr<process::keeper_slot> keeper, files::root root, profile base,
                 std::shared_ptr<egress> way_out)
    : keeper_{std::move(keeper)}, root_{std::move(root)}, base_{std::move(base)},
      way_out_{std::move(way_out)}, memory_{keeper_->parent().memory},
      job_slots_{io::context(), has_neighbours() ? io::file_workers - 1U : SIZE_MAX} {
    // One with neighbours gets only a share of the workers and of the memory.
    if (has_neighbours()) memory_ = std::make_shared<io::budget>(memory_->limit / 4, memory_.get());
    if (way_out_ && keeper_->policy().has_own_loopback()) way_out_->attach(keeper_);
}

sandbox::lease::lease(std::shared_ptr<sandbox> box, std::function<void()> on_close) : box_{std::move(box)} {
    box_->require_open();
    position_ = box_->leases_.insert(box_->leases_.end(), std::move(on_close));
}

sandbox::lease::~lease() {
    box_->leases_.erase(position_);
    box_->last_request_ = io::clock::now();
}

void sandbox::require_open() const {
    if (closed_) throw deleted();
}

std::optional<running> sandbox::attach(const process::label& name) {
    if (name.id.empty()) return std::nullopt;
    if (commands_.has_aged_out(name.id)) {
        sys::fail(sys::cause::conflict, fmt::format("id {} has already run, and its result is no longer kept",
                                                    text::quoted(name.id)));
    }
    const auto earlier = commands_.find(name.id);
    if (!earlier) return std::nullopt;
    if (earlier->name.fingerprint != name.fingerprint) {
        sys::fail(sys::cause::conflict,
                  fmt::format("id {} was already used with another body", text::quoted(name.id)));
    }
    return running{earlier, process::output_reader::successor(earlier->run)};
}

running sandbox::start(exec_request request, const std::optional<sys::account>& user,
                       std::shared_ptr<const sys::unique_fd> image_root) {
    require_open();
    if (auto attached = attach(request.name)) return *std::move(attached);

    const std::string session = request.session.value_or("");
    auto* const line = std::get_if<shell_line>(&request.program);
    const bool saves_session = request.session && line != nullptr;
    const session_state* earlier = request.session ? sessions_.find(session) : nullptr;
    const environment& inherited = earlier != nullptr ? earlier->env : base_.env;
    if (line != nullptr && line->shell.empty() && earlier != nullptr) line->shell = earlier->shell;
    add_implied_variables(request, inherited, user);
    const auto lent = saves_session ? lent_variables(request.env, inherited) : std::vector<lent_variable>{};
    process::launch_order order = plan_launch(request, base_, earlier, user);
    order.image_root = std::move(image_root);
    std::shared_ptr<sys::unique_fd> state;
    if (saves_session) {
        state = std::make_shared<sys::unique_fd>(sys::make_memory_file({}));
        order.extra_fds.emplace_back(session_descriptor, sys::duplicate(*state));
    }

    const auto run = std::make_shared<process::command>(keeper_, std::move(request.options));
    running started{request.listed ? commands_.add(std::move(request.name), run) : nullptr,
                    process::output_reader::lead(run)};
    const auto on_end = [self = shared_from_this(), entry = started.entry, session, state, lent,
                         shell = saves_session ? line->shell : "",
                         chose_cwd = request.cwd.has_value()](const process::command& ended) {
        const auto& record = ended.record();
        if (entry) record ? self->commands_.note_finished(*entry) : self->commands_.forget(*entry);
        if (state && record && record->reason == process::exit_reason::exited)
            self->sessions_.update(session, *state, entry->sequence, shell, lent);
        if (ended.failed_on_directory() && !chose_cwd) self->sessions_.forget_directory(session);
    };
    on_command();
    run->start(std::move(order), on_end);
    return started;
}

task<running> sandbox::run(exec_request request) {
    const bool survives_client = !request.name.id.empty();
    std::optional<sys::account> user;
    if (request.user) user = co_await find_user(*request.user);
    if (!user && !knows_default_user_) co_await learn_default_user();
    std::shared_ptr<const sys::unique_fd> image_root;
    if (request.options.terminal && root_.is_image) image_root = co_await keeper_->view_root();
    running started = start(std::move(request), user, std::move(image_root));
    try {
        co_await started.output.run().until_started();
    } catch (const sys::failure&) {
        // A start that hangs holds up the keeper's other commands.
        if (!survives_client) started.output.run().abandon();
        require_open();
        throw;
    }
    co_return started;
}

task<> sandbox::work(std::function<void()> job) {
    if (!job_slots_.try_send(boost::system::error_code{}))
        co_await job_slots_.async_send(
            boost::system::error_code{},
            io::asio::bind_cancellation_slot(io::asio::cancellation_slot{}, io::asio::deferred));
    ++jobs_;
    const boost::scope::scope_exit done{[this] {
        job_slots_.try_receive([](boost::system::error_code /*none*/) {});
        if (--jobs_ == 0 && closed_) closing_.notify();
    }};
    require_open();
    co_await io::offload(std::move(job));
}

task<> sandbox::work_in_steps(std::function<bool()> step) {
    for (bool more = true; more;) co_await work([&] { more = step(); });
}

task<> sandbox::until_idle(io::clock::duration timeout) {
    last_request_ = io::clock::now();  // The time that it took to make was not idle.
    io::deadline last_orphan{};
    while (!closed_) {
        const io::deadline now = io::clock::now();
        const bool busy = !leases_.empty() || keeper_->has_processes();
        const io::deadline idle_at =
            (busy ? now : std::max({last_request_, keeper_->empty_since(), last_orphan})) + timeout;
        if (idle_at > now) {
            co_await closing_.wait(idle_at);
            continue;
        }
        if (!keeper_->has_left_orphans()) co_return;
        const io::deadline before_search = last_request_;
        if (co_await keeper_->signal_all(0)) {
            last_orphan = now;
        } else if (leases_.empty() && last_request_ == before_search) {
            co_return;
        }
    }
}

void sandbox::expect_end(process::exit_reason why) {
    for (const auto& entry : commands_.all()) entry->run->expect_end(why);
}

task<> sandbox::close(process::exit_reason why) {
    if (!std::exchange(closed_, true)) {
        expect_end(why);
        for (const auto& on_close : leases_) on_close();
        closing_.notify();
    }
    co_await keeper_->close();
    if (way_out_) way_out_->close();  // Only now, for its port may then become another sandbox's.
    // Only a home is about to be removed. Elsewhere, a hung volume must not hold up the exit.
    while (jobs_ > 0 && has_neighbours()) co_await closing_.wait();
}

}  // namespace sbx::sandbox

#include "sbx/process/keeper_slot.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"

#include <boost/scope/scope_exit.hpp>

#include <algorithm>
#include <csignal>

namespace sbx::process {

keeper_slot::keeper_slot(supervisor& parent, confine::policy wanted, std::optional<uid_t> own_uid)
    : parent_{parent}, policy_{std::move(wanted)}, own_uid_{own_uid},
      left_orphans_{!parent.adopts_orphans()} {
    parent_.slots.insert(this);
}

keeper_slot::~keeper_slot() {
    parent_.slots.erase(this);
}

void keeper_slot::warm_up() {
    if (closed_) sys::fail(sys::cause::sandbox_deleted, "sandbox has been deleted");
    if (link_ && !link_->has_ended()) return;
    std::erase_if(earlier_views_, [](const auto& view) { return view.expired(); });
    if (link_ && link_->view_root().use_count() > 1) earlier_views_.emplace_back(link_->view_root());
    link_ = std::make_unique<keeper_link>(
        parent_, policy_, changed_, [this] { keeper_ended(); }, on_proxy_listener);
}

task<> keeper_slot::ensure_keeper() {
    while (recovering_ || changing_policy_) co_await changed_.wait();
    warm_up();
}

void keeper_slot::keeper_ended() {
    on_proxy_listener({});
    if (!closed_ && !changing_policy_ && link_->is_ready()) log::warn("keeper {} has died", link_->pid());
    if (!link_->has_processes()) return;
    left_orphans_ = true;
    if (closed_ || !own_uid_) return;
    recovering_ = true;
    io::spawn("keeper recovery", recover(shared_from_this()));
}

task<> keeper_slot::recover(std::shared_ptr<keeper_slot> self) {
    // A new keeper has a new Landlock domain, and would never reach the old one's processes.
    while (self->recovering_ && !self->closed_) {
        try {
            co_await self->kill_all();
            self->left_orphans_ = !self->parent_.adopts_orphans();
            break;
        } catch (const std::exception& error) {
            log::warn("{}", error.what());
        }
        co_await io::sleep_for(100ms);
    }
    self->recovering_ = false;
    self->changed_.notify();
}

task<> keeper_slot::verify() {
    for (int attempt = 0; attempt < 3; ++attempt) {
        co_await ensure_keeper();
        co_await changed_.wait_for([this] { return link_->is_ready() || link_->has_ended(); },
                                   io::after(10s));
        if (link_->is_ready() && !changing_policy_) co_return;
        if (link_->refusal()) std::rethrow_exception(link_->refusal());
    }
    sys::fail(sys::cause::exhausted, "cannot start a keeper");
}

task<std::shared_ptr<const sys::unique_fd>> keeper_slot::view_root() {
    co_await verify();
    if (!link_->view_root()) sys::fail_with(EMFILE, "open the private view");
    co_return link_->view_root();
}

task<> keeper_slot::spawn(std::shared_ptr<child> wanted, std::shared_ptr<outgoing> request) {
    co_await ensure_keeper();
    link_->spawn(wanted, request);
}

task<sys::unique_fd> keeper_slot::open_socket(int family) {
    if (keeper_pid() == 0) co_return sys::unique_fd{};
    const keeper_link::socket_answer answer = link_->ask_for_socket(family);
    co_await changed_.wait_for([&] { return answer->has_value() || link_->has_ended(); }, io::after(5s));
    co_return std::move(*answer).value_or(sys::unique_fd{});
}

bool keeper_slot::is_at_rest() const noexcept {
    if (closed_ || may_have_processes()) return false;
    if (!std::ranges::all_of(earlier_views_, [](const auto& view) { return view.expired(); })) return false;
    return !link_ || (link_->view_root().use_count() <= 1 && (link_->is_ready() || link_->has_ended()));
}

task<> keeper_slot::retire_keeper() {
    sys::unique_fd exit_notice = sys::process_handle{keeper_pid()}.into_descriptor();
    co_await io::offload([root = link_->take_view_root()]() mutable { root.reset(); });
    link_->dismiss();
    co_await changed_.wait_for([this] { return link_->has_ended(); });
    if (!exit_notice) co_return;
    io::descriptor exited = io::watch(std::move(exit_notice));  // Its socket closes before its mounts go.
    co_await io::readable(exited, io::after(10s));
}

task<bool> keeper_slot::try_to_change_policy(confine::policy next) {
    if (!is_at_rest()) co_return false;
    changing_policy_ = true;
    const boost::scope::scope_exit let_requests_in{[this] {
        changing_policy_ = false;
        changed_.notify();
    }};
    if (keeper_pid() != 0) {
        link_->ask_about_memory();
        co_await changed_.wait_for([this] { return link_->memory_answer() || link_->has_ended(); },
                                   io::after(1s));
        if (link_->memory_answer().value_or(keeper::memory_inspected{}).holds_data) co_return false;
    }
    if (link_) co_await io::shielded(retire_keeper());
    policy_ = std::move(next);
    co_return true;
}

task<> keeper_slot::close() {
    closed_ = true;
    if (link_ && !link_->has_ended()) {
        link_->dismiss();
        // While it mounts an image, a keeper writes in directories that are about to be removed.
        const auto is_empty = [this] {
            return link_->has_ended() ||
                   (!link_->has_processes() && (link_->is_ready() || !policy_.has_image()));
        };
        if (!co_await changed_.wait_for(is_empty, io::after(100ms))) {
            // Either there is much to kill, or the sandbox has stalled its keeper.
            co_await signal_all(SIGKILL);
            if (!co_await changed_.wait_for(is_empty, io::after(300ms)))
                sys::process_handle{keeper_pid()}.signal(SIGKILL);
            left_orphans_ = !co_await changed_.wait_for(is_empty, io::after(5s)) || left_orphans_;
        }
    }
    if (left_orphans_) co_await kill_all();
}

}  // namespace sbx::process

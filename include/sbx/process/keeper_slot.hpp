#pragma once

#include "sbx/process/keeper_link.hpp"

#include <memory>
#include <optional>

namespace sbx::process {

// A sandbox's keeper: started on demand, replaced if it dies, and ended with the sandbox.
class keeper_slot : public std::enable_shared_from_this<keeper_slot> {
public:
    keeper_slot(supervisor& parent, confine::policy wanted, std::optional<keeper::purge_uid> own_uid);

    supervisor& parent() const noexcept { return parent_; }
    const confine::policy& policy() const noexcept { return policy_; }
    std::optional<uid_t> uid() const noexcept {
        return own_uid_.transform([](const auto& order) { return order.uid; });
    }
    pid_t keeper_pid() const noexcept { return link_ && !link_->has_ended() ? link_->pid() : 0; }

    bool has_processes() const noexcept {
        return recovering_ || (link_ && !link_->has_ended() && link_->has_processes());
    }
    io::deadline empty_since() const noexcept { return link_ ? link_->empty_since() : io::deadline{}; }

    // If so, the server may have adopted processes that `has_processes` does not know of.
    bool has_left_orphans() const noexcept { return left_orphans_; }

    // Starts the keeper without waiting for it.
    void warm_up();

    // Throws the reason if the keeper cannot be confined.
    task<> verify();

    // The root directory of its private view, as commands see it. Starts the keeper if need be.
    task<std::shared_ptr<const sys::unique_fd>> view_root();

    task<> spawn(std::shared_ptr<child> wanted, std::shared_ptr<outgoing> request);

    // A TCP socket in the keeper's network namespace; empty if there is none to be had.
    task<sys::unique_fd> open_socket(int family);

    // Returns once no process of the sandbox is left. It does not depend on a keeper that answers.
    task<> close();

private:
    task<> ensure_keeper();
    void keeper_ended();
    static task<> recover(std::shared_ptr<keeper_slot> self);

    supervisor& parent_;
    confine::policy policy_;
    std::optional<keeper::purge_uid> own_uid_;
    io::event changed_;
    std::unique_ptr<keeper_link> link_;
    bool recovering_ = false;
    bool left_orphans_ = false;
    bool closed_ = false;
};

}  // namespace sbx::process

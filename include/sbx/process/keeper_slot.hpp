#pragma once

#include "sbx/process/keeper_link.hpp"
#include "sbx/sys/process_tree.hpp"

#include <memory>
#include <optional>

namespace sbx::process {

// Signals it on a worker. Returns whether any of it may be alive, which a search that failed has not ruled
// out.
task<bool> signal_tree(sys::process_tree& tree, int number);

// A sandbox's keeper: started on demand, replaced if it dies, and ended with the sandbox.
class keeper_slot : public std::enable_shared_from_this<keeper_slot> {
public:
    keeper_slot(supervisor& parent, confine::policy wanted, std::optional<uid_t> own_uid);
    keeper_slot(const keeper_slot&) = delete;
    keeper_slot& operator=(const keeper_slot&) = delete;
    ~keeper_slot();

    supervisor& parent() const noexcept { return parent_; }
    const confine::policy& policy() const noexcept { return policy_; }
    keeper::mark_series& marks() noexcept { return marks_; }
    pid_t keeper_pid() const noexcept { return link_ && !link_->has_ended() ? link_->pid() : 0; }

    bool has_processes() const noexcept {
        return recovering_ || (link_ && !link_->has_ended() && link_->has_processes());
    }
    io::deadline empty_since() const noexcept { return link_ ? link_->empty_since() : io::deadline{}; }

    // If so, the server may have adopted processes that `has_processes` does not know of.
    bool has_left_orphans() const noexcept { return left_orphans_; }
    bool may_have_processes() const noexcept { return has_processes() || left_orphans_; }

    // One command's first process and all that descend from it, wherever they have been adopted.
    sys::process_tree tree_of(std::shared_ptr<const child> leader) const;

    // Signals every process of the sandbox. Returns whether any may be alive.
    task<bool> signal_all(int number);

    // Starts the keeper without waiting for it.
    void warm_up();

    // Throws the reason if the keeper cannot be confined.
    task<> verify();

    // The root directory of its private view, as commands see it. Starts the keeper if need be.
    task<std::shared_ptr<const sys::unique_fd>> view_root();

    // Not once the keeper that gave it has ended.
    bool has_view(const std::shared_ptr<const sys::unique_fd>& root) const noexcept {
        return keeper_pid() != 0 && link_->view_root() == root;
    }

    task<> spawn(std::shared_ptr<child> wanted, std::shared_ptr<outgoing> request);

    // Takes what the keeper and its children have sent so far.
    void read_reports() { link_->read_reports(); }

    // A TCP socket in the keeper's network namespace; empty if there is none to be had.
    task<sys::unique_fd> open_socket(int family);

    // No process runs, and no request holds the view.
    bool is_at_rest() const noexcept;

    // If it is at rest and its image's layers hold all its data, unmounts them, and returns true. The next
    // keeper then has the new policy. Requests that come meanwhile wait.
    task<bool> try_to_change_policy(confine::policy next);

    // Returns once no process of the sandbox is left. It does not depend on a keeper that answers.
    task<> close();

    // Is given the proxy's listener in each keeper's network namespace, and an empty one when that keeper
    // ends.
    std::function<void(sys::unique_fd)> on_proxy_listener = [](sys::unique_fd) {};

private:
    task<> ensure_keeper();
    std::vector<pid_t> adopters() const;
    sys::process_tree whole_tree() const;
    task<> kill_all();
    task<> retire_keeper();
    void keeper_ended();
    static task<> recover(std::shared_ptr<keeper_slot> self);

    supervisor& parent_;
    confine::policy policy_;
    std::optional<uid_t> own_uid_;
    keeper::mark_series marks_;
    io::event changed_;
    std::unique_ptr<keeper_link> link_;
    std::vector<std::weak_ptr<const sys::unique_fd>> earlier_views_;  // Requests may outlive their keepers.
    bool recovering_ = false;
    bool changing_policy_ = false;
    bool left_orphans_;
    bool closed_ = false;
};

}  // namespace sbx::process

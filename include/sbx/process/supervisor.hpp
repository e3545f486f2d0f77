#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/io/budget.hpp"
#include "sbx/process/channel.hpp"
#include "sbx/process/child.hpp"
#include "sbx/process/exit_reason.hpp"
#include "sbx/process/output_log.hpp"
#include "sbx/text/metrics.hpp"

#include <boost/asio/basic_signal_set.hpp>

#include <map>
#include <memory>
#include <set>

namespace sbx::process {

class keeper_slot;

struct command_totals {
    std::size_t running = 0;
    text::tally by_reason{exit_reason_names};
    text::duration_histogram durations;
};

// The server as a parent: it owns the helper, reaps orphans, and holds what all commands share.
class supervisor {
public:
    supervisor(confine::host_policy host, std::size_t output_budget_bytes, std::size_t memory_budget_bytes);

    const confine::host_policy& host() const noexcept { return host_; }

    // Gives the server's end of the new keeper's socket.
    sys::unique_fd start_keeper(const confine::policy& wanted);

    // Ends the helper of sandboxes that map ids, until the next is started.
    void dismiss_image_helper() { helpers_.erase(confine::separation::own_ids); }

    // Returns once the uid has no SysV object, and no process if it was to kill them. Throws if some stay.
    task<> purge(keeper::purge_uid order);

    // Signals the processes of every sandbox. Returns whether any may be alive.
    task<bool> signal_commands(int number);

    // The helpers and the keepers.
    std::set<pid_t> own_processes() const;

    // If not, orphans pass to the init, and only their marks tell whose they are.
    bool adopts_orphans() const noexcept { return adopts_orphans_; }

    // If a keeper dies its children become the server's, and their exits are reported from here.
    std::map<pid_t, std::weak_ptr<child>> children;
    std::set<pid_t> keeper_pids;
    std::set<keeper_slot*> slots;

    output_budget budget;
    std::shared_ptr<io::budget> memory;
    command_totals totals;

private:
    struct helper {
        std::unique_ptr<channel> link;
        pid_t pid = 0;
    };

    void start_helper(confine::separation kind);
    void ask_helper(confine::separation kind, const keeper::helper_request& request, sys::unique_fd carried);
    task<bool> purge_once(keeper::purge_uid order, io::deadline until);
    void reap();

    confine::host_policy host_;
    io::asio::basic_signal_set<io::executor> child_signals_{io::context()};
    std::map<confine::separation, helper> helpers_;  // Each kind has a seccomp filter of its own.
    bool adopts_orphans_;
};

}  // namespace sbx::process

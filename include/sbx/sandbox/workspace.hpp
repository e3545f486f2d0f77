#pragma once

#include "sbx/sandbox/sandbox.hpp"

#include <memory>
#include <optional>
#include <string>

namespace sbx::sandbox {

struct run_setup {
    std::optional<std::string> workdir;  // Under the base. It persists.
    std::optional<std::string> script;   // Saved in the run's own directory.
    environment env;
    std::vector<confine::resource_limit> limits;
    bool private_view = false;
    bool is_alone = false;  // No other run is going.
};

// A sandbox for one run.
struct one_shot {
    std::string scratch;  // Set as soon as there is something to remove.
    std::string script_path;
    std::shared_ptr<sandbox> box;
};

// The tasks that all runs together may have.
struct task_shares {
    std::uint64_t slots = 1;
    std::uint64_t each = 0;
};

// Grant mode's base directory, and the throwaway sandboxes that work in it.
class workspace {
public:
    workspace(process::supervisor& parent, const std::string& base, task_shares shares);

    // Clears what a crash left, and tries what this host can enforce. Throws if it cannot confine at all.
    task<> open();

    // The base itself, for the file operations. It runs no command.
    sandbox& base() noexcept { return *base_; }

    // Empty if a private view can be had.
    const std::string& view_obstacle() const noexcept { return view_obstacle_; }

    // Whether or not this succeeds, `dispose` must follow.
    task<> prepare(one_shot& run, run_setup setup);
    static task<> dispose(one_shot& run);

private:
    task<> allow_for_other_tasks(confine::resource_limit& limit, const run_setup& setup);
    task<> give_to_runs(std::string directory);

    process::supervisor& parent_;
    files::root root_;
    std::shared_ptr<sandbox> base_;
    sys::unique_fd lock_;
    std::string view_obstacle_;
    std::set<std::size_t> walked_;  // Hashes of the paths that have been handed over.
    task_shares shares_;
    std::uint64_t tasks_when_idle_ = 0;
};

}  // namespace sbx::sandbox

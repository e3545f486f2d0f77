#pragma once

#include "sbx/sandbox/workspace.hpp"

#include <map>

namespace sbx::sandbox {

enum class run_outcome : std::uint8_t { completed, timeout, cancelled, failed };

// One command in a sandbox of its own.
struct run {
    std::string id;
    one_shot place;
    std::shared_ptr<process::command> command;
    bool cancelled = false;
    bool retired = false;
    io::event progressed;  // It has got its command, or has been retired.

    run_outcome outcome() const;
    std::optional<int> exit_code() const {
        return outcome() == run_outcome::completed ? command->record().value().exit_code : std::nullopt;
    }
};

// The runs of a workspace, each of which holds one of its slots.
class runs {
public:
    runs(workspace& place, std::size_t slots) : workspace_{place}, slots_{slots} {}

    std::size_t size() const noexcept { return going_.size(); }
    bool has(std::string_view id) const { return going_.contains(id); }

    // Takes a slot, or throws `exhausted`. `retire` must follow.
    std::shared_ptr<run> admit(const std::string& id);

    // Nothing if it was cancelled first.
    task<std::optional<running>> start(run& one, run_setup setup, exec_request request);

    // Kills what is left, clears it away and frees the slot.
    task<> retire(run& one);

    // Returns whether that is what ended it: it can still exit, time out or fail to start first.
    task<bool> cancel(std::string_view id);

    void expect_shutdown();
    task<> until_none_is_left() const;

private:
    workspace& workspace_;
    std::size_t slots_;
    std::map<std::string, std::shared_ptr<run>, std::less<>> going_;
    bool shutting_down_ = false;
};

}  // namespace sbx::sandbox

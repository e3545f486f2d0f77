#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/keeper/messages.hpp"

#include <optional>
#include <vector>

namespace sbx::process {

// One command and all that descend from it: the processes that have its mark, its session, or an
// ancestor that has either.
struct process_tree {
    keeper::mark mark = 0;
    pid_t session = 0;         // 0 once the number may have passed to another process.
    std::optional<uid_t> uid;  // If all of them must have one uid, the search is much cheaper.
};

keeper::mark new_mark();

// Signals process trees. Requests that arrive together share one walk through /proc.
class sweeper {
public:
    // Returns how many live processes took the signal.
    task<std::size_t> signal(process_tree tree, int number);

private:
    struct request {
        process_tree tree;
        int signal = 0;
        std::size_t reached = 0;
        bool done = false;
    };

    task<> serve();
    static void sweep(const std::vector<request*>& batch);

    std::vector<request*> waiting_;
    bool serving_ = false;
    io::event served_;
};

}  // namespace sbx::process

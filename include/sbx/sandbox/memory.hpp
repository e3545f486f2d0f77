#pragma once

#include "sbx/sandbox/member.hpp"

#include <chrono>
#include <cstdint>

namespace sbx::sandbox {

struct usage {
    std::uint64_t memory_bytes = 0;
    std::chrono::milliseconds cpu{};
    std::size_t processes = 0;
};

task<usage> measure(const member& who);

// Holds each sandbox to `max_mem_mb` without cgroups, by sampling its keeper's descendants. It
// looks often while memory is changing, seldom while it is not, and never while nothing runs.
class memory_guard {
public:
    explicit memory_guard(const members& watched) : watched_{watched} {}

    // A command is starting.
    void wake();

private:
    task<> watch();
    task<bool> sample();

    const members& watched_;
    bool watching_ = false;
    bool woken_ = false;
    bool resting_ = false;
    std::uint64_t last_total_ = 0;
    io::event activity_;
};

}  // namespace sbx::sandbox

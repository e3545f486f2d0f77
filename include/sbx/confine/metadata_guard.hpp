#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <string>
#include <vector>

struct seccomp_notif;

namespace sbx::confine {

// Landlock does not cover a file's mode, owner or times, so commands that share a uid could change those on
// all of that uid's files. A seccomp filter stops such calls. The keeper makes them instead, and only inside
// the writable trees. It also answers the other calls that only it can tell to be a run's own business: those
// that name a process, and the opening of a terminal.
class metadata_guard {
public:
    // Why this host cannot have one; empty if it can.
    static std::string obstacle();

    // Binds all that the calling process starts. Once it is gone, the calls fail.
    explicit metadata_guard(std::vector<std::string> writable);

    // Readable while a call is waiting.
    sys::fd_view calls() const noexcept { return calls_; }
    void answer_one() const;

private:
    bool may_change(sys::fd_view file) const;
    void change_file(const seccomp_notif& notice) const;
    int give_terminal(const seccomp_notif& notice) const;

    std::vector<std::string> writable_;
    std::uint64_t pass_;
    sys::unique_fd calls_;
};

}  // namespace sbx::confine

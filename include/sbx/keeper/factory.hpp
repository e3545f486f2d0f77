#pragma once

#include "sbx/confine/confinement.hpp"
#include "sbx/sys/fd.hpp"

#include <chrono>
#include <optional>

namespace sbx::keeper {

// The helper's way of making keepers. While they are in demand it forks one ahead of need, with the
// common rules ready, which takes most of a keeper's start out of the client's wait.
class keeper_factory {
public:
    // A keeper talks to the server through the number of `server_socket`.
    keeper_factory(confine::host_policy host, sys::fd_view server_socket);

    // A failure is reported on the socket.
    void start(const confine::policy& wanted, sys::unique_fd socket);

    // After this long with nothing to do, call `rest`. Negative: no need.
    int patience_ms() const noexcept;
    void rest() noexcept { spare_ = {}; }

private:
    void prepare_confinement();
    void fork_spare() noexcept;
    [[noreturn]] void wait_as_spare() noexcept;
    [[noreturn]] void become_keeper(const confine::policy& wanted,
                                    std::optional<confine::groundwork> laid) noexcept;
    confine::groundwork lay_groundwork(const confine::policy& wanted);
    void take_over_socket(sys::unique_fd socket) const noexcept;

    confine::host_policy host_;
    sys::fd_view server_socket_;
    std::optional<confine::tree_grants> system_;
    bool filtered_ = false;
    sys::unique_fd spare_;  // Closing it makes the spare exit.
    std::optional<std::chrono::steady_clock::time_point> last_start_;
};

}  // namespace sbx::keeper

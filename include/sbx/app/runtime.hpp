#pragma once

#include "sbx/api/native/service.hpp"
#include "sbx/app/settings.hpp"
#include "sbx/http/server.hpp"
#include "sbx/process/supervisor.hpp"

#include <functional>
#include <string_view>

namespace sbx::app {

// Runs a task on the event loop and exits the process: with 0, or with 1 and one line if it throws.
[[noreturn]] void run_and_exit(task<> work);

// The life that all three modes share: listen, serve until told to stop, end every command, exit.
class runtime {
public:
    runtime(const settings& chosen, confine::host_policy host);

    process::supervisor& parent() noexcept { return parent_; }
    sandbox::egress_host& egress() noexcept { return egress_; }
    api::token_host token_host(const token_settings& access) const;
    bool is_on_loopback() const noexcept { return address_.address().is_loopback(); }

    // The soft limit on descriptors from before the server raised its own.
    const confine::resource_limit& inherited_descriptor_limit() const noexcept { return descriptor_limit_; }

    struct mode {
        std::string_view name;
        bool needs_credentials;
        std::string details;                 // For the start-up line.
        std::function<task<>()> until_idle;  // May be empty.
        std::function<void()> announce_end;  // Commands that end from now on do so because of the shutdown.
        std::function<task<>()> close;       // May be empty.
    };

    task<> serve(http::service& api, mode current);

private:
    task<> stop_when_idle(std::function<task<>()> until_idle);
    task<> shut_down(const mode& current);
    task<> exit_if_stuck();
    [[noreturn]] void exit() const;

    confine::resource_limit descriptor_limit_;
    io::asio::basic_signal_set<io::executor> signals_{io::context(), SIGTERM, SIGINT};
    process::supervisor parent_;
    io::listener port_;
    io::endpoint address_;
    http::server server_;
    api::link_signer links_;
    sandbox::egress_host egress_;
    std::string stop_reason_;
    io::event stopping_;
    bool has_closed_ = false;
    bool failed_to_close_ = false;
};

}  // namespace sbx::app

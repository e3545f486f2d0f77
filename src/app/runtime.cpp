#include "sbx/app/runtime.hpp"

#include "sbx/api/egress/proxy.hpp"
#include "sbx/confine/landlock.hpp"
#include "sbx/sandbox/scratch.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace sbx::app {
namespace {

constexpr auto shutdown_grace = 2s;
constexpr auto max_shutdown = 25s;

// How long a shutdown waits without any progress.
constexpr auto patience_with_disks = 10s;
constexpr auto patience_with_clients = 4s;

confine::resource_limit raise_descriptor_limit() {
    rlimit limit{};
    sys::check(::getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
    const confine::resource_limit inherited{RLIMIT_NOFILE, limit.rlim_cur, limit.rlim_max};
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
    return inherited;
}

// A sandbox that listened on the port at another address would be sent the tokens of clients that dial a
// name. A dedicated server's commands have its rights anyway.
io::listener open_listener(const listen_settings& wanted, const confine::host_policy& host) {
    const bool confines = host.kind != confine::separation::none;
    return io::listen_on(wanted.host, wanted.port,
                         confines ? io::other_addresses::reserved : io::other_addresses::left_free);
}

task<> finish(task<> work) {
    int status = 0;
    try {
        co_await std::move(work);
    } catch (const std::exception& error) {
        log::flush();
        std::fputs(fmt::format("sbx-server: {}\n", error.what()).c_str(), stderr);
        status = 1;
    }
    if (status == 0) log::flush();
    std::fflush(nullptr);
    ::_exit(status);
}

}  // namespace

void run_and_exit(task<> work) {
    io::spawn("main", finish(std::move(work)));
    io::run();
}

runtime::runtime(const settings& chosen, confine::host_policy host)
    : descriptor_limit_{raise_descriptor_limit()},
      parent_{std::move(host), chosen.output_budget_bytes, chosen.memory_budget_bytes},
      port_{open_listener(chosen.listen, parent_.host())}, address_{port_.socket.local_endpoint()},
      server_{std::move(port_.socket), [most = chosen.max_connections] { return most; }, parent_.memory},
      links_{chosen.preview_domain.value_or(api::preview_domain::on_localhost(address_.port()))},
      egress_{.server_port = address_.port(), .make_proxy = api::make_proxy} {
    io::start_workers();
    signals_.async_wait([this](auto error, int number) {
        if (error) return;
        stop_reason_ = number == SIGINT ? "SIGINT" : "SIGTERM";
        stopping_.notify();
    });
}

api::token_host runtime::token_host(const token_settings& access) const {
    return {.token = access.token,
            .on_loopback = is_on_loopback(),
            .parent = &parent_,
            .traffic = &server_.counts(),
            .links = &links_,
            .port = address_.port()};
}

task<> runtime::stop_when_idle(std::function<task<>()> until_idle) {
    co_await until_idle();
    if (stop_reason_.empty()) stop_reason_ = "idle for SBX_IDLE_TIMEOUT";
    stopping_.notify();
}

task<> runtime::shut_down(const mode& current) {
    current.announce_end();
    const io::deadline kill_at = io::after(shutdown_grace);
    for (int number = SIGTERM; co_await parent_.signal_commands(number) && io::clock::now() < kill_at;
         number = 0)
        co_await io::sleep_for(10ms);
    co_await parent_.signal_commands(SIGKILL);
    try {
        if (current.close) co_await current.close();
    } catch (const std::exception& error) {
        log::warn("{}", error.what());
        failed_to_close_ = true;
    }
    has_closed_ = true;
}

// A hung volume or a stalled client could hold it up for good. The next start clears what is left.
task<> runtime::exit_if_stuck() {
    const auto progress = [this] {
        return std::tuple{io::finished_file_jobs(), server_.unsent_bytes(), has_closed_};
    };
    const io::deadline give_up = io::after(max_shutdown);
    io::deadline moved_at = io::clock::now();
    for (auto seen = progress();
         io::clock::now() <
         std::min(give_up, moved_at + (has_closed_ ? patience_with_clients : patience_with_disks));) {
        co_await io::sleep_for(100ms);
        if (const auto now = progress(); std::exchange(seen, now) != now) moved_at = io::clock::now();
    }
    log::warn("{}", has_closed_ ? "not waiting any longer for requests and their clients"
                                : "not waiting any longer for the clean-up");
    exit();
}

// Not a return: requests that are still under way use what the callers would destroy.
void runtime::exit() const {
    for (const std::string& what : sandbox::unfinished_clean_ups()) log::warn("{} was not finished", what);
    const bool is_clean = has_closed_ && !failed_to_close_ && sandbox::unfinished_clean_ups().empty();
    log::info("{}", is_clean ? "stopped" : "stopped before everything was cleared away");
    log::flush();
    ::_exit(is_clean ? 0 : 1);
}

task<> runtime::serve(http::service& api, mode current) {
    const int abi = parent_.host().landlock_abi;
    io::spawn("accept", server_.run(api));
    log::info("sbx-server " SBX_VERSION " listening on {} (mode: {}, auth: {}, {}{})",
              io::to_string(address_), current.name, current.needs_credentials ? "required" : "DISABLED",
              confine::landlock::describe(abi), current.details);
    if (current.until_idle) io::spawn("idle watch", stop_when_idle(current.until_idle));
    while (stop_reason_.empty()) co_await stopping_.wait();

    log::info("shutting down: {}", stop_reason_);
    server_.stop_accepting();
    io::spawn("shutdown", exit_if_stuck());
    co_await shut_down(current);
    co_await server_.drain();
    exit();
}

}  // namespace sbx::app

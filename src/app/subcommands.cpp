#include "sbx/app/subcommands.hpp"

#include "sbx/app/grant_checks.hpp"
#include "sbx/app/modes.hpp"
#include "sbx/auth/crypto.hpp"
#include "sbx/confine/path_rules.hpp"
#include "sbx/io/network.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sandbox/trial.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/sys/socket.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

namespace sbx::app {
namespace {

// Takes `--name value` and `--name=value`.
std::map<std::string_view, std::string_view> parse_options(arguments rest,
                                                           std::initializer_list<std::string_view> known) {
    std::map<std::string_view, std::string_view> options;
    for (std::size_t i = 0; i < rest.size(); ++i) {
        std::string_view value = rest[i];
        const std::string_view name = text::take_until(value, '=');
        // It may be a key that was passed by mistake, so it is not repeated.
        if (!std::ranges::contains(known, name))
            sys::fail_invalid(
                fmt::format("unknown argument {}; see --help", name.starts_with("--") ? name : ""));
        if (!rest[i].contains('=') && ++i == rest.size())
            sys::fail_invalid(fmt::format("{} needs a value", name));
        options[name] = rest[i].starts_with(name) ? value : rest[i];
    }
    return options;
}

std::string required(const variables& env, std::string_view name) {
    auto value = env.text(name);
    if (!value) sys::fail_invalid(fmt::format("{} is required, in the environment", name));
    return *std::move(value);
}

std::string read_standard_input() {
    std::string bytes;
    char block[64 << 10];
    while (const std::size_t got = std::fread(block, 1, sizeof block, stdin)) bytes.append(block, got);
    return bytes;
}

void print_verdict(std::string_view subject, std::string_view obstacle, std::string_view if_possible = "") {
    fmt::println("{}{}{}", subject,
                 obstacle.empty() ? ": yes" : ": NO: ", obstacle.empty() ? if_possible : obstacle);
}

// In a store of its own on the same file system, because a server may be using the real one.
task<std::string> image_obstacle(process::supervisor& parent, const variables& env) {
    std::string place = read_store_path(env);
    try {
        images::store::is_unused(place);
    } catch (const sys::failure& error) {
        co_return fmt::format("SBX_STORE_DIR {}: {}", text::quoted(place), error.what());
    }
    while (!sys::canonical_path(place)) place = place.contains('/') ? sys::parent_of(place) : ".";
    const std::string scratch = sys::join_path(place, ".sbx-check-" + sys::random_hex(16));
    auto store = sandbox::open_store(scratch);
    const std::string reason =
        store ? co_await sandbox::try_images(parent, *store, read_image_options(env).ids.first)
              : store.error();
    if (sys::canonical_path(scratch)) co_await sandbox::remove_trees({scratch});
    co_return reason;
}

}  // namespace

void print_token(arguments rest, const variables& env) {
    const auto options = parse_options(rest, {"--nonce"});
    const std::string nonce = options.empty() ? sys::random_hex(32) : std::string{options.at("--nonce")};
    fmt::println("SBX_NONCE={}\nSBX_TOKEN={}", nonce, auth::derive_token(required(env, "HF_TOKEN"), nonce));
}

void print_grant(arguments rest, const variables& env) {
    if (rest.empty()) sys::fail_invalid("sign needs an action: exec, read, write, list, stat or cancel");
    auto options = parse_options(rest.subspan(1), {"--claims", "--ttl"});
    const auto ttl = options.contains("--ttl") ? text::parse_integer<std::uint32_t>(options["--ttl"]) : 30;
    if (!ttl)
        sys::fail_invalid("--ttl must be a whole number of seconds, not " + text::quoted(options["--ttl"]));
    const std::string secret = required(env, "SANDBOX_AUTH_SECRET");
    const std::string request = read_standard_input();
    fmt::println("{}", api::sign_request(rest[0], request, options["--claims"],
                                         static_cast<std::uint64_t>(api::unix_seconds_now()) + *ttl, secret));
}

task<> print_host_report(const variables& env) {
    log::configure(log::level::warn, std::nullopt);
    io::start_workers();
    namespace landlock = confine::landlock;
    const int abi = usable_landlock_abi(env);
    process::supervisor parent{
        {.kind = confine::separation::shared_uid, .landlock_abi = abi, .hidden = confine::secret_places()},
        0,
        0};
    const std::string unconfinable = co_await sandbox::obstacle_to(parent, {});
    std::string no_view = co_await sandbox::try_private_view(parent);
    if (!no_view.empty() && !no_view.starts_with("the image"))
        no_view += " (run as root with CAP_SYS_ADMIN and CAP_NET_ADMIN, under a profile that allows mount)";
    const int least = least_landlock_abi(env);
    const std::string no_pool = unconfinable.empty() ? pool_obstacle(abi, least) : unconfinable;

    fmt::println("{}", landlock::describe(abi));
    print_verdict("dedicated mode", "");
    print_verdict("  SBX_NETWORK=none", unconfinable,
                  abi < landlock::abi_with_tcp ? ", but commands cannot listen either; that needs Linux 6.7"
                                               : "");
    const std::string no_allowlist = co_await sandbox::try_allowlist(parent);
    print_verdict("  allowlist", no_allowlist);
    print_verdict("pool mode", no_pool);
    print_verdict("  allowlist", no_pool.empty() ? no_allowlist : "it needs pool mode");
    print_verdict("  private view", no_pool.empty() ? no_view : "it needs pool mode");
    const std::string no_images =
        no_pool.empty() ? co_await image_obstacle(parent, env) : "it needs pool mode";
    print_verdict("  images", no_images,
                  ::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1
                      ? ", but with no_new_privs set, sudo and su fail in them"
                      : "");
    const std::string no_guard = guard_obstacle(abi);
    std::vector<std::string> no_grants{unconfinable, landlock_obstacle(abi, least), no_guard,
                                       run_uid_obstacle(read_run_uid(env))};
    std::erase(no_grants, "");
    print_verdict("grant mode", text::join(no_grants, "; also, "));
    for (const auto& [subject, gap] : landlock_promises(abi))
        print_verdict(fmt::format("  {} confined", subject), gap);
    print_verdict("  file modes confined", abi > 0 ? no_guard : "it needs Landlock");
    print_verdict("  isolation_mode container", no_view);
}

task<> probe_health(const variables& env) {
    const listen_settings listen = read_listen_settings(env);
    const std::string host = listen.host.value_or("0.0.0.0");
    const io::endpoint address{
        io::parse_address(host == "0.0.0.0" || host == "::" ? "127.0.0.1" : host).value(), listen.port};
    auto socket = co_await io::connect(
        sys::own(sys::try_stream_socket(address.protocol().family()), "make a socket"), address, 5s);
    const io::deadline give_up = io::after(5s);
    bool healthy = false;
    try {
        http::peer server{std::move(socket).value(), http::peer::role::backend};
        co_await server.write(selects_grant_mode(env) ? "GET /healthz" : "GET /health",
                              " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        healthy = co_await server.read_head(http::message::response, give_up, give_up) &&
                  server.last_head().status == 200;
    } catch (const std::exception&) {
        healthy = false;
    }
    if (!healthy)
        sys::fail(sys::cause::unreachable, "no healthy server answers on " + io::to_string(address));
    fmt::println("ok");
}

}  // namespace sbx::app

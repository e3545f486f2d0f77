#include "sbx/app/modes.hpp"
#include "sbx/app/runtime.hpp"
#include "sbx/app/subcommands.hpp"
#include "sbx/keeper/helper.hpp"
#include "sbx/sys/directory.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

namespace {

using namespace sbx;

constexpr const char* usage = R"(Runs commands, moves files and reaches ports over HTTP.

usage: sbx-server [--allow-no-auth] [--allow-unconfined] [--allow-any-chmod]
       sbx-server token [--nonce N]   derive a token from HF_TOKEN
       sbx-server sign <exec|read|write|list|stat|cancel> [--ttl SECONDS] [--claims JSON]
                                      sign the request on stdin with SANDBOX_AUTH_SECRET
       sbx-server check               report what this host can enforce
       sbx-server health              exit 0 if the local server is healthy
       sbx-server --help | --version

The environment chooses the mode:
  SBX_TOKEN or SBX_TOKEN_FILE   dedicated: one unconfined sandbox, on SBX_PORT (49983)
  the same and SBX_HOST_MODE=1  pool: many sandboxes, each with a uid and Landlock
  SANDBOX_AUTH_SECRET           grant: one run for each signed grant, on SANDBOX_PORT (8090)

  --allow-no-auth      with no token, serve anyway, on loopback unless SBX_BIND is set
  --allow-unconfined   start pool or grant mode below the Landlock floor, or with no Landlock
  --allow-any-chmod    start grant mode without the guard on files' modes, times and attributes

docs/settings.md lists every setting.)";

task<> serve(app::arguments given, app::variables& env) {
    app::flags flags;
    for (const std::string_view argument : given) {
        bool* const flag = argument == "--allow-no-auth"      ? &flags.allow_no_auth
                           : argument == "--allow-unconfined" ? &flags.allow_unconfined
                           : argument == "--allow-any-chmod"  ? &flags.allow_any_chmod
                                                              : nullptr;
        if (flag == nullptr)
            sys::fail_invalid(fmt::format("unknown argument {}; see --help", text::quoted(argument)));
        *flag = true;
    }
    // Commands may share the server's uid. This keeps them out of its memory.
    ::prctl(PR_SET_DUMPABLE, 0);
    const app::settings chosen = app::read_settings(env, flags);
    log::configure(chosen.log_level, chosen.log_directory);
    co_await std::visit([&](const auto& mode) { return app::serve(chosen, mode); }, chosen.mode);
}

task<> dispatch(app::arguments given) {
    app::variables env;
    const std::string_view first = given.empty() ? "" : given[0];
    if (std::ranges::contains(given, "--help") || first == "-h") {
        std::puts(usage);
    } else if (first == "--version" || first == "-V") {
        std::puts("sbx-server " SBX_VERSION);
    } else if (first == "token") {
        app::print_token(given.subspan(1), env);
    } else if (first == "sign") {
        app::print_grant(given.subspan(1), env);
    } else if (first == "check" && given.size() == 1) {
        co_await app::print_host_report(env);
    } else if (first == "health" && given.size() == 1) {
        co_await app::probe_health(env);
    } else {
        co_await serve(given, env);
    }
}

// If one of the standard three is closed, a socket would get its number and the log would go there.
void fill_standard_descriptors() {
    for (sys::unique_fd null;
         (null = sys::try_open(sys::working_directory, "/dev/null", O_RDWR)) && null.raw() <= 2;)
        ::fcntl(null.release(), F_SETFD, 0);
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc > 0 && argv[0] == keeper::helper_name) return keeper::run_helper();
    fill_standard_descriptors();
    const sigset_t none{};
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);  // The mask is inherited.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    const std::vector<std::string_view> given(argv + std::min(argc, 1), argv + argc);
    app::run_and_exit(dispatch(given));
} catch (const std::exception& error) {
    std::fprintf(stderr, "sbx-server: %s\n", error.what());
    return 1;
}

#pragma once

#include "sbx/api/grant/service.hpp"
#include "sbx/api/native/links.hpp"
#include "sbx/app/variables.hpp"
#include "sbx/sandbox/pool.hpp"
#include "sbx/sys/log.hpp"

#include <optional>
#include <string>
#include <variant>

namespace sbx::app {

inline constexpr std::uint64_t billion = 1'000'000'000;  // The ceiling of settings that have no natural one.

// These weaken the server, so they are flags: no image's environment can set them unnoticed.
struct flags {
    bool allow_no_auth = false;
    bool allow_unconfined = false;
    bool allow_any_chmod = false;
};

struct listen_settings {
    std::optional<std::string> host;  // None: every address.
    std::uint16_t port = 0;
};

struct token_settings {
    std::optional<std::string> token;  // None: authentication is off.
    std::optional<std::string> token_file;
    std::optional<io::clock::duration> idle_timeout;
};

struct dedicated_settings {
    token_settings access;
    sandbox::network_choice network;
    sandbox::environment env;
};

struct pool_settings {
    token_settings access;
    std::string homes;
    std::string store;
    int least_landlock_abi = 0;  // 0 only with --allow-unconfined.
    sandbox::pool_options options;
};

struct grant_settings {
    std::string base;
    std::string home;
    std::string search_path;
    std::vector<std::string> read_paths;
    std::optional<uid_t> run_uid;
    int least_landlock_abi = 0;  // 0 only with --allow-unconfined.
    api::grant_options options;
    bool allow_any_chmod = false;
};

struct settings {
    listen_settings listen;
    std::optional<api::preview_domain> preview_domain;
    std::size_t max_connections = 0;
    std::size_t output_budget_bytes = 0;
    std::size_t memory_budget_bytes = 0;
    int landlock_abi = 0;
    log::level log_level = log::level::info;
    std::optional<std::string> log_directory;
    std::variant<dedicated_settings, pool_settings, grant_settings> mode;
};

bool selects_grant_mode(const variables& env);
listen_settings read_listen_settings(const variables& env);
std::optional<uid_t> read_run_uid(const variables& env);
std::string read_store_path(const variables& env);
sandbox::image_options read_image_options(const variables& env);
int usable_landlock_abi(const variables& env);
int least_landlock_abi(const variables& env);

// Takes the secrets out of the environment.
settings read_settings(variables& env, flags given);
grant_settings read_grant_settings(variables& env, flags given);

}  // namespace sbx::app

#include "sbx/app/settings.hpp"

#include "sbx/api/native/create_fields.hpp"
#include "sbx/confine/landlock.hpp"
#include "sbx/io/network.hpp"

namespace sbx::app {
namespace {

std::optional<std::string> read_token_file(const std::string& path) try {
    const std::string content = sys::read_file(path, 64 << 10);
    const std::string_view token =
        text::trim(std::string_view{content}.substr(content.starts_with("\xEF\xBB\xBF") ? 3 : 0));
    if (token.empty()) sys::fail_invalid(text::quoted(path) + " is empty");
    return std::string{token};
} catch (const sys::failure& error) {
    sys::fail_invalid(fmt::format("SBX_TOKEN_FILE: {}", error.what()));
}

bool has_token(const variables& env) {
    return env.text("SBX_TOKEN") || env.text("SBX_TOKEN_FILE");
}

token_settings read_token_settings(variables& env, flags given) {
    token_settings access{.token = env.take_secret("SBX_TOKEN"),
                          .token_file = env.take_secret("SBX_TOKEN_FILE")};
    if (access.token && access.token_file)
        sys::fail_invalid("SBX_TOKEN and SBX_TOKEN_FILE are both set; set only one");
    if (access.token_file) access.token = read_token_file(*access.token_file);
    if (!access.token && !given.allow_no_auth) {
        sys::fail_invalid("SBX_TOKEN is required (or SBX_TOKEN_FILE, or SANDBOX_AUTH_SECRET for grant mode, "
                          "or the flag --allow-no-auth)");
    }
    if (const auto idle = env.text("SBX_IDLE_TIMEOUT")) {
        const double seconds = text::parse_decimal(*idle).value_or(-1);
        if (seconds < 0) env.refuse("SBX_IDLE_TIMEOUT", "a number of seconds");
        if (seconds > 0) access.idle_timeout = api::from_seconds(seconds);
    }
    return access;
}

sandbox::network_choice read_network(const variables& env) try {
    const auto given = env.text("SBX_NETWORK");
    if (!given) return {};
    const std::string document = text::trim(*given).starts_with('{')
                                     ? fmt::format(R"({{"network":{}}})", *given)
                                     : text::json_of("network", text::trim(*given));
    const auto fields = api::json_fields::parse(document, "it");
    fields.allow_only({"network"});
    return api::parse_network(fields, "network");
} catch (const sys::failure& error) {
    sys::fail_invalid(fmt::format("SBX_NETWORK: {}", error.what()));
}

std::optional<api::preview_domain> read_preview_domain(const variables& env) {
    const auto given = env.text("SBX_PREVIEW_DOMAIN");
    auto domain = given.and_then(api::preview_domain::parse);
    if (given && !domain)
        env.refuse("SBX_PREVIEW_DOMAIN", "a host name, such as https://preview.example.org");
    return domain;
}

sandbox::uid_range read_uid_range(const variables& env, std::string_view name, sandbox::uid_range usual,
                                  uid_t least_count) {
    const auto given = env.text(name);
    if (!given) return usual;
    std::string_view rest = *given;
    const uid_t first = text::parse_integer<uid_t>(text::trim(text::take_until(rest, '-'))).value_or(0);
    const uid_t last = text::parse_integer<uid_t>(text::trim(rest)).value_or(0);
    if (first == 0 || last <= first || last > INT32_MAX || last - first + 1 < least_count)
        env.refuse(name, fmt::format("a range of at least {} uids above 0, such as {}-{}", least_count,
                                     usual.first, usual.last));
    return {first, last};
}

sandbox::settings read_sandbox_defaults(const variables& env) {
    const sandbox::settings base{.network = read_network(env)};
    try {
        const auto fields = api::json_fields::parse(env.text("SBX_SANDBOX_DEFAULTS").value_or(""), "it");
        for (const std::string_view name : {"count", "from"}) {
            if (fields.has(name)) fields.refuse(name, "cannot have a default");
        }
        return api::parse_settings(fields, base);
    } catch (const sys::failure& error) {
        sys::fail_invalid(fmt::format("SBX_SANDBOX_DEFAULTS: {}", error.what()));
    }
}

pool_settings read_pool_settings(variables& env, flags given) {
    pool_settings pool{.access = read_token_settings(env, given),
                       .homes = env.text("SBX_HOMES_DIR").value_or("/sbx/homes"),
                       .store = read_store_path(env)};
    const int least = least_landlock_abi(env);
    pool.least_landlock_abi = given.allow_unconfined ? 0 : least;
    pool.options = {.capacity = env.count("SBX_CAPACITY", 1, billion).value_or(64),
                    .uids = read_uid_range(env, "SBX_UID_RANGE", {}, 2),
                    .passed = env.select(env.text("SBX_PASS_ENV").value_or("")),
                    .defaults = read_sandbox_defaults(env),
                    .images = read_image_options(env)};
    return pool;
}

log::level read_log_level(const variables& env) {
    if (const auto name = env.text("SBX_LOG")) {
        const auto level = log::parse_level(*name);
        if (!level) env.refuse("SBX_LOG", "debug, info, warn, error or off");
        return *level;
    }
    // RUST_LOG may be meant for other programs, and may hold filters such as `info,hyper=warn`.
    for (const std::string& item :
         text::split_list(selects_grant_mode(env) ? env.text("RUST_LOG").value_or("") : "", ',')) {
        if (const auto level = log::parse_level(item)) return *level;
    }
    return log::level::info;
}

void confine_to_loopback(listen_settings& listen, const variables& env, bool is_grant_mode, flags given) {
    const auto chosen = env.text(is_grant_mode ? "SANDBOX_HOST" : "SBX_BIND");
    listen.host = chosen.value_or("127.0.0.1");
    if (!given.allow_no_auth && !io::parse_address(*listen.host).value().is_loopback()) {
        sys::fail_invalid("SANDBOX_AUTH_ENABLED is false, so a SANDBOX_HOST other than loopback needs the "
                          "flag --allow-no-auth");
    }
}

}  // namespace

bool selects_grant_mode(const variables& env) {
    if (has_token(env)) return false;
    return env.flag("SANDBOX_AUTH_ENABLED") == false || env.text("SANDBOX_AUTH_SECRET");
}

listen_settings read_listen_settings(const variables& env) {
    const bool grants = selects_grant_mode(env);
    const std::string_view host_name = grants ? "SANDBOX_HOST" : "SBX_BIND";
    listen_settings listen{
        env.text(host_name),
        static_cast<std::uint16_t>(
            env.count(grants ? "SANDBOX_PORT" : "SBX_PORT", 0, UINT16_MAX).value_or(grants ? 8090 : 49983))};
    if (listen.host && !io::parse_address(*listen.host)) env.refuse(host_name, "an IP address");
    if (grants && !listen.host) listen.host = "0.0.0.0";
    return listen;
}

std::string read_store_path(const variables& env) {
    return env.text("SBX_STORE_DIR").value_or("/sbx/store");
}

sandbox::image_options read_image_options(const variables& env) {
    sandbox::image_options options{
        .ids =
            read_uid_range(env, "SBX_IMAGE_ID_RANGE", sandbox::default_image_ids, confine::ids_per_sandbox),
        .pull_env =
            env.select("PATH,HTTP_PROXY,HTTPS_PROXY,NO_PROXY,http_proxy,https_proxy,no_proxy,SSL_CERT_FILE,"
                       "SSL_CERT_DIR,CONTAINERS_REGISTRIES_CONF")};
    if (const auto named = env.text("REGISTRY_AUTH_FILE")) options.login_files.push_back(*named);
    if (const auto runtime = env.text("XDG_RUNTIME_DIR"))
        options.login_files.push_back(*runtime + "/containers/auth.json");
    options.login_files.emplace_back("/run/containers/0/auth.json");
    options.login_files.push_back(env.text("HOME").value_or("/root") + "/.docker/config.json");
    return options;
}

int usable_landlock_abi(const variables& env) {
    return std::min(confine::landlock::kernel_abi(),
                    static_cast<int>(env.count("SBX_MAX_LANDLOCK_ABI", 0, 1000).value_or(1000)));
}

int least_landlock_abi(const variables& env) {
    const auto given = env.count("SBX_MIN_LANDLOCK_ABI", 0, 1000);
    return given ? std::max(static_cast<int>(*given), 1) : confine::landlock::abi_with_scopes;
}

settings read_settings(variables& env, flags given) {
    settings chosen{.listen = read_listen_settings(env),
                    .preview_domain = read_preview_domain(env),
                    .max_connections = env.count("SBX_MAX_CONNECTIONS", 1, billion).value_or(10'000),
                    .output_budget_bytes = env.count("SBX_OUTPUT_BUDGET_MB", 1, 1 << 20).value_or(64) << 20,
                    .memory_budget_bytes = env.count("SBX_MEMORY_BUDGET_MB", 1, 1 << 20).value_or(256) << 20,
                    .landlock_abi = usable_landlock_abi(env),
                    .log_level = read_log_level(env)};
    const bool grants = selects_grant_mode(env);
    const bool is_open = grants ? env.flag("SANDBOX_AUTH_ENABLED") == false : !has_token(env);
    if (grants) {
        chosen.log_directory = env.text("SANDBOX_LOG_DIR");
        chosen.mode = read_grant_settings(env, given);
    } else if (env.flag("SBX_HOST_MODE").value_or(false)) {
        chosen.mode = read_pool_settings(env, given);
    } else {
        // In this order, so that the token has left the environment before commands are given it.
        chosen.mode = dedicated_settings{read_token_settings(env, given), read_network(env), env.all()};
    }
    if (is_open) confine_to_loopback(chosen.listen, env, grants, given);
    return chosen;
}

}  // namespace sbx::app

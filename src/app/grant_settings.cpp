#include "sbx/app/settings.hpp"
#include "sbx/sys/directory.hpp"

namespace sbx::app {
namespace {

std::vector<std::string> take_secrets(variables& env) {
    const auto primary = env.take_secret("SANDBOX_AUTH_SECRET");
    std::vector<std::string> secrets =
        text::split_list(env.take_secret("SANDBOX_AUTH_SECRET_PREVIOUS").value_or(""), ',');
    if (!primary || env.flag("SANDBOX_AUTH_ENABLED") == false) return {};
    secrets.insert(secrets.begin(), *primary);
    return secrets;
}

void read_limits(const variables& env, api::grant_options& options) {
    const std::uint64_t built_in[] = {64 << 20, 512 << 20, (options.max_timeout_ms + 999) / 1000, 64, 256};
    std::vector<std::string> disabled =
        text::split_list(env.text("SANDBOX_RLIMIT_DISABLE").value_or(""), ',');
    for (std::size_t i = 0; i < api::limit_kinds.size(); ++i) {
        const api::limit_kind& kind = api::limit_kinds[i];
        api::limit_rule& rule = options.limits[i];
        rule.usual =
            env.count(fmt::format("SANDBOX_RLIMIT_{}", kind.setting), 0, INT64_MAX).value_or(built_in[i]);
        rule.ceiling =
            env.count(fmt::format("SANDBOX_RLIMIT_{}", kind.ceiling), 0, INT64_MAX).value_or(rule.usual);
        rule.disabled = std::erase_if(disabled, [&](const std::string& name) {
                            return text::equal_ignoring_case(name, kind.key);
                        }) > 0;
    }
    if (!disabled.empty()) env.refuse("SANDBOX_RLIMIT_DISABLE", "a list of fsize, as, cpu, nproc and nofile");
}

std::string default_base() {
    const std::string binary = sys::link_target(sys::working_directory, "/proc/self/exe").value_or("/");
    return sys::join_path(sys::parent_of(sys::parent_of(binary)), "sandbox-work");
}

std::vector<std::string> read_extra_paths(const variables& env) {
    std::vector<std::string> paths = text::split_list(env.text("SANDBOX_READ_PATHS").value_or(""), ',');
    for (const std::string& path : paths) {
        if (!path.starts_with('/') || !sys::canonical_path(path))
            env.refuse("SANDBOX_READ_PATHS", "a comma-separated list of absolute paths that exist");
    }
    return paths;
}

}  // namespace

std::optional<uid_t> read_run_uid(const variables& env) {
    return env.count("SANDBOX_RUN_UID", 1, INT32_MAX).transform([](auto uid) {
        return static_cast<uid_t>(uid);
    });
}

grant_settings read_grant_settings(variables& env, flags given) {
    api::grant_options options{.secrets = take_secrets(env)};
    options.ttl_seconds = env.count("SANDBOX_AUTH_TTL_SECONDS", 1, billion).value_or(options.ttl_seconds);
    options.max_timeout_ms =
        env.count("SANDBOX_MAX_TIMEOUT_MS", 1, 1000 * billion).value_or(options.max_timeout_ms);
    options.max_concurrent = env.count("SANDBOX_MAX_CONCURRENT", 1, billion).value_or(options.max_concurrent);
    options.max_output_bytes =
        env.count("SANDBOX_MAX_OUTPUT_BYTES", 0, 4 * billion).value_or(options.max_output_bytes);
    options.max_file_bytes =
        env.count("SANDBOX_MAX_FILE_BYTES", 0, 4 * billion).value_or(options.max_file_bytes);
    options.allowed_env =
        env.select(env.all().contains("SANDBOX_ALLOWED_ENV") ? env.text("SANDBOX_ALLOWED_ENV").value_or("")
                                                             : "PATH,HOME,TZ,LANG");
    const auto isolation = api::parse_isolation(env.text("SANDBOX_ISOLATION_DEFAULT").value_or("process"));
    if (!isolation) env.refuse("SANDBOX_ISOLATION_DEFAULT", "process or container");
    options.usual_isolation = *isolation;
    read_limits(env, options);
    const int least = least_landlock_abi(env);
    return {.base = env.text("SANDBOX_BASE_WORKDIR").value_or(default_base()),
            .home = env.text("HOME").value_or("/"),
            .search_path = env.text("PATH").value_or(""),
            .read_paths = read_extra_paths(env),
            .run_uid = read_run_uid(env),
            .least_landlock_abi = given.allow_unconfined ? 0 : least,
            .options = std::move(options),
            .allow_any_chmod = given.allow_any_chmod};
}

}  // namespace sbx::app

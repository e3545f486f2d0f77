#include "sbx/sandbox/launch.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::sandbox {
namespace {

constexpr std::size_t max_argument_bytes = (128 << 10) - 1;  // The kernel's MAX_ARG_STRLEN.

std::vector<std::string> merge_variables(const environment& base, environment overrides) {
    std::vector<std::string> variables;
    variables.reserve(base.size() + overrides.size());
    for (const auto& [name, value] : base) {
        if (!overrides.contains(name)) variables.push_back(fmt::format("{}={}", name, value));
    }
    for (const auto& [name, value] : overrides) variables.push_back(fmt::format("{}={}", name, value));
    return variables;
}

void set_shell_line(process::launch_order& order, const std::string& shell, std::string line) {
    if (line.size() > max_argument_bytes) {
        // The shell reads it from a file instead, which leaves stdin free.
        order.extra_fds.emplace_back(3, sys::make_memory_file("exec 3<&-; " + line));
        line = ". /proc/self/fd/3";
    }
    order.spawn.argv = {shell.empty() ? "/bin/sh" : shell, "-c", std::move(line)};
}

// exec would refuse these too, but only after the keeper had made copies of them.
void require_passable(const keeper::spawn& wanted) {
    constexpr std::size_t max_bytes = 6 << 20;
    std::size_t bytes = 0;
    for (const auto* strings : {&wanted.argv, &wanted.environment}) {
        for (const std::string& one : *strings)
            bytes += one.size() > max_argument_bytes ? max_bytes : one.size() + sizeof(char*);
    }
    if (bytes < max_bytes && wanted.directory.size() < max_bytes) return;
    process::refuse_to_spawn(wanted, sys::cause::cannot_start, sys::describe_errno(E2BIG), E2BIG);
}

void set_identity(keeper::spawn& wanted, const sys::identity& who) {
    wanted.changes_identity = true;
    wanted.uid = who.uid;
    wanted.gid = who.gid;
    wanted.groups = who.groups;
}

}  // namespace

void add_implied_variables(exec_request& request, const environment& inherited,
                           const std::optional<sys::account>& user) {
    if (user) request.env.insert({{"HOME", user->home}, {"USER", user->name}, {"LOGNAME", user->name}});
    if (request.options.terminal && !inherited.contains("TERM"))
        request.env.emplace("TERM", "xterm-256color");
}

process::launch_order plan_launch(exec_request& request, const profile& base, const session_state* session,
                                  const std::optional<sys::account>& user) {
    process::launch_order order{
        .spawn = {.own_directories = base.own_directories, .limits = base.limits, .umask = base.umask}};
    if (auto* line = std::get_if<shell_line>(&request.program)) {
        set_shell_line(order, line->shell,
                       request.session ? with_exit_trap(line->text) : std::move(line->text));
    } else {
        order.spawn.argv = std::get<argument_list>(std::move(request.program));
    }

    const std::string& start =
        session != nullptr && !session->directory.empty() ? session->directory : base.directory;
    std::string cwd = request.cwd.value_or("");
    if (const auto home = base.env.find("HOME");
        home != base.env.end() && (cwd == "~" || cwd.starts_with("~/")))
        cwd.replace(0, 1, user ? user->home : home->second);
    order.spawn.directory = cwd.starts_with('/') ? cwd : sys::join_path(start, cwd);

    order.spawn.needs_directory = !base.may_lose_directory || !cwd.empty() || start != base.directory;
    order.spawn.environment =
        merge_variables(session != nullptr ? session->env : base.env, std::move(request.env));

    require_passable(order.spawn);

    if (base.identity) set_identity(order.spawn, *base.identity);
    if (user && user->ids.uid != ::geteuid()) set_identity(order.spawn, user->ids);
    return order;
}

}  // namespace sbx::sandbox

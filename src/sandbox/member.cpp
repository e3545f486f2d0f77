#include "sbx/sandbox/member.hpp"

#include "sbx/sandbox/ports.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/text/strings.hpp"

#include <sys/resource.h>

namespace sbx::sandbox {
namespace {

constexpr std::uint64_t max_descriptors = 4096;
constexpr std::uint64_t max_image_descriptors = 65536;
constexpr std::uint64_t max_file_bytes = 8ULL << 30;

confine::policy policy_of(const member& who, const std::vector<files::tree>& trees) {
    const settings& chosen = *who.chosen;
    confine::policy policy{.uid = who.uid,
                           .may_listen = chosen.listen,
                           .readable = chosen.read_paths,
                           .private_view = chosen.has_private_view()};
    if (chosen.uses_host_tmp()) policy.writable = temporary_directories();
    for (const files::tree& tree : trees) policy.add_writable(tree.real, tree.visible);
    if (chosen.has_private_view()) {
        policy.reads_host = true;
        policy.account = who.account;
    }
    return policy;
}

environment environment_of(const member& who, const confine::policy& policy, const std::string& home,
                           const environment& passed) {
    // Where a name is there already, `insert` keeps the earlier source.
    environment env = who.chosen->env;
    env.merge(proxy_variables(policy));
    const auto passed_path = passed.find("PATH");
    env.insert(
        {{"PATH", fmt::format("{}/.local/bin:{}", home,
                              passed_path == passed.end() ? keeper::system_path : passed_path->second)},
         {"HOME", home},
         {"TMPDIR", home + "/.tmp"},
         {"USER", who.account},
         {"LOGNAME", who.account},
         {"SBX_SANDBOX_ID", who.id},
         {"SBX_PROXY_DIR", fmt::format("{}/{}", home, proxy_directory)}});
    env.insert(passed.begin(), passed.end());
    return env;
}

environment image_environment_of(const member& who, const confine::policy& policy,
                                 const environment& passed) {
    environment of_image;
    for (std::string_view value : who.image->config().env) {
        if (!value.contains('=')) continue;
        const std::string name{text::take_until(value, '=')};
        of_image[name] = value;
    }
    environment env = who.chosen->env;
    env.merge(proxy_variables(policy));
    env.merge(of_image);
    env.insert({{"PATH", std::string{keeper::system_path}},
                {"HOSTNAME", who.id},
                {"SBX_SANDBOX_ID", who.id},
                {"SBX_PROXY_DIR", confine::image_proxy_directory}});
    for (const auto& variable : passed) {
        if (variable.first != "HOME") env.insert(variable);  // That comes with the user.
    }
    return env;
}

}  // namespace

void member::change_network(network_choice wanted) {
    box->require_open();
    egress* const way_out = box->way_out();
    const bool is_possible = way_out != nullptr ? wanted.access != confine::network_access::all
                                                : wanted.access == chosen->network.access;
    if (!is_possible)
        sys::fail_invalid("field 'network' can change only in a sandbox that was made with an allowlist, to "
                          "another one or to \"none\"");
    if (way_out != nullptr) way_out->replace_rules(wanted.allowed);
    auto changed = std::make_shared<settings>(*chosen);
    changed->network = std::move(wanted);
    chosen = std::move(changed);
}

std::shared_ptr<sandbox> assemble(const member& who, std::vector<files::tree> trees,
                                  const surroundings& host) {
    using confine::resource_limit;
    const std::string home = trees.at(0).visible;
    confine::policy policy = policy_of(who, trees);
    auto way_out = egress::open(host.ways_out, who.chosen->network, policy);
    auto keeper = std::make_shared<process::keeper_slot>(host.parent, policy, who.uid);
    const std::string proxy = sys::join_path(home, proxy_directory);
    profile base{.env = environment_of(who, policy, home, host.passed),
                 .directory = home,
                 .limits = {resource_limit::fixed(RLIMIT_NPROC, who.chosen->max_procs),
                            resource_limit::fixed(RLIMIT_NOFILE, max_descriptors),
                            resource_limit::fixed(RLIMIT_FSIZE, max_file_bytes),
                            resource_limit::fixed(RLIMIT_CORE, 0)},
                 .umask = who.chosen->uses_host_tmp() ? 0077 : 0022,
                 .identity = sys::identity::of(who.uid),
                 // `git clean` or `rm -rf` in the home takes them away.
                 .own_directories = {home + "/.tmp", sys::parent_of(proxy), proxy}};
    return std::make_shared<sandbox>(std::move(keeper),
                                     files::root{.kind = files::boundary::home,
                                                 .trees = std::move(trees),
                                                 .user = sys::identity::of(who.uid),
                                                 .is_private = true,
                                                 .max_file_bytes = max_file_bytes},
                                     std::move(base), std::move(way_out));
}

std::shared_ptr<sandbox> assemble_from_image(const member& who, const surroundings& host) {
    const images::settings& config = who.image->config();
    confine::policy policy = who.image->policy_for(who.uid, who.id);
    auto way_out = egress::open(host.ways_out, who.chosen->network, policy);
    policy.may_listen = who.chosen->listen;
    policy.max_tasks = who.chosen->max_procs;
    return std::make_shared<sandbox>(
        std::make_shared<process::keeper_slot>(host.parent, policy, who.uid),
        files::root{.kind = files::boundary::view,
                    .trees = {{.visible = config.working_directory}},
                    .user = sys::identity::of_root_at(who.uid),
                    .is_image = true},
        profile{.env = image_environment_of(who, policy, host.passed),
                .directory = config.working_directory,
                .limits = {confine::resource_limit::fixed(RLIMIT_NOFILE, max_image_descriptors),
                           {RLIMIT_CORE, 0, RLIM_INFINITY}},
                .umask = 0022,
                .image_user = config.user},
        std::move(way_out));
}

}  // namespace sbx::sandbox

#include "sbx/sandbox/workspace.hpp"

#include "sbx/files/handover.hpp"
#include "sbx/files/location.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/sandbox/scratch.hpp"
#include "sbx/sandbox/trial.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/procfs.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/strings.hpp"

#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

namespace sbx::sandbox {
namespace {

constexpr std::size_t scratch_digits = 16;

bool is_scratch_name(std::string_view name) {
    return name.starts_with(files::reserved_prefix) &&
           name.size() == files::reserved_prefix.size() + scratch_digits &&
           name.find_first_not_of("0123456789abcdef", files::reserved_prefix.size()) == name.npos;
}

void make_private_directory(const std::string& path) {
    sys::check(::mkdir(path.c_str(), S_IRWXU), "make the directory", path);
}

// Makes the run's directories, and gives the policy that opens them to it. The first is its own.
confine::policy lay_out(one_shot& run, const run_setup& setup, const files::root& root) {
    const std::string& base = root.trees[0].real;
    std::string workdir;
    if (setup.workdir) workdir = files::make_directory({root, *setup.workdir});
    if (workdir == base) sys::fail_invalid("workdir must be a directory under the base, not the base itself");

    const std::string scratch =
        fmt::format("{}/{}{}", base, files::reserved_prefix, sys::random_hex(scratch_digits));
    make_private_directory(scratch);
    run.scratch = scratch;
    confine::policy policy{.private_view = setup.private_view};
    std::string home = scratch;
    if (setup.private_view) make_private_directory(home += "/home");
    policy.add_writable(home, setup.private_view ? confine::private_home : home);
    for (const std::string& visible :
         setup.private_view ? temporary_directories() : std::vector<std::string>{}) {
        const std::string real = fmt::format("{}/{}", scratch, policy.binds.size());
        make_private_directory(real);
        policy.add_writable(real, visible);
    }
    if (setup.workdir) policy.add_writable(workdir, workdir);

    if (setup.script) {
        constexpr std::string_view name = "/.script.py";
        sys::write_at(sys::open(sys::working_directory, fmt::format("{}{}", home, name),
                                O_WRONLY | O_CREAT | O_EXCL, 0600),
                      *setup.script, 0, "the script");
        run.script_path = fmt::format("{}{}", policy.writable[0], name);
    }
    return policy;
}

}  // namespace

workspace::workspace(process::supervisor& parent, const std::string& base, task_shares shares)
    : parent_{parent}, root_{.kind = files::boundary::workspace, .trees = {{base, base}}},
      lock_{sys::open(sys::working_directory, base, O_RDONLY | O_DIRECTORY)}, shares_{shares} {
    const confine::host_policy& host = parent.host();
    const bool inherits_group = (sys::status_of(lock_).st_mode & S_ISGID) != 0;
    if (host.run_uid != 0)
        root_.new_owner = {host.run_uid, inherits_group ? static_cast<gid_t>(-1) : host.run_gid};
    base_ = std::make_shared<sandbox>(
        std::make_shared<process::keeper_slot>(parent, confine::policy{}, std::nullopt), root_, profile{});
}

task<> workspace::open() {
    // Servers may share a base. Only one that is alone there knows that no such directory is in use.
    if (::flock(lock_.raw(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        std::vector<std::string> leftovers;
        for (const sys::directory_entry& entry : sys::read_all_entries(lock_)) {
            const auto status =
                is_scratch_name(entry.name) ? sys::status_at(lock_, entry.name) : std::nullopt;
            if (status && S_ISDIR(status->st_mode))
                leftovers.push_back(sys::join_path(root_.trees[0].real, entry.name));
        }
        co_await remove_trees(std::move(leftovers));
    }
    ::flock(lock_.raw(), LOCK_SH);

    co_await try_confinement(parent_, {});
    view_obstacle_ = co_await try_private_view(parent_);
}

// The kernel counts a uid's tasks together, so a run's limit must leave room for all the others.
task<> workspace::allow_for_other_tasks(confine::resource_limit& limit, const run_setup& setup) {
    const uid_t uid = root_.new_owner ? root_.new_owner->first : ::getuid();
    if (setup.is_alone) tasks_when_idle_ = INT32_MAX;  // No bound for those that start during the count.
    const std::uint64_t present =
        co_await io::offload([uid] { return sys::has_processes(uid) ? sys::count_tasks_of(uid) : 0; });
    if (setup.is_alone) tasks_when_idle_ = present;
    const auto with_keeper = [](std::uint64_t tasks) {
        return std::min<std::uint64_t>(tasks, INT32_MAX) + 1;
    };
    const std::uint64_t share = with_keeper(shares_.each);
    // A run that starts beside a fork bomb still gets its share, but bombs cannot climb on each other.
    const std::uint64_t taken = std::min(present, tasks_when_idle_ + (shares_.slots * share));
    limit.soft = limit.hard = taken + ((shares_.slots - 1) * share) + with_keeper(limit.hard);
}

task<> workspace::give_to_runs(std::string directory) {
    // Root's files can lie below a top that is another's. Only a walk shows them, so each tree gets one.
    constexpr std::size_t max_walked = 65'536;  // Beyond this: all are forgotten, and walked once more.
    const std::size_t key = std::hash<std::string>{}(directory);
    const bool was_walked = walked_.contains(key);
    const confine::host_policy& host = parent_.host();
    std::optional<files::handover> tree;
    bool is_roots = false;
    bool more = co_await io::offload([&] {
        for (std::string above = sys::parent_of(directory); above.size() > root_.trees[0].real.size();
             above = sys::parent_of(above)) {
            files::let_pass(above, host.run_gid);
        }
        is_roots = sys::status_of(sys::open_without_links(directory)).st_uid == 0;
        return (is_roots || !was_walked) && tree.emplace(directory, host.run_uid, host.run_gid).step();
    });
    while (more) more = co_await io::offload([&] { return tree.value().step(); });
    if (walked_.size() == max_walked) walked_.clear();
    if (!is_roots) walked_.insert(key);  // Or every run's own directory would take a place.
}

task<> workspace::prepare(one_shot& run, run_setup setup) {
    for (confine::resource_limit& limit : setup.limits) {
        if (limit.resource == RLIMIT_NPROC) co_await allow_for_other_tasks(limit, setup);
    }
    confine::policy policy = co_await io::offload([&] { return lay_out(run, setup, root_); });
    if (root_.new_owner) {
        co_await give_to_runs(run.scratch);
        if (setup.workdir) co_await give_to_runs(policy.writable.back());
    }
    const std::string own = policy.writable.front();
    profile base{.env = std::move(setup.env),
                 .directory = setup.workdir ? policy.writable.back() : own,
                 .limits = std::move(setup.limits)};
    if (root_.new_owner) base.identity = sys::identity::of(root_.new_owner->first);
    base.env["HOME"] = base.env["TMPDIR"] = own;
    // The script lies elsewhere, and would not find the modules beside its data.
    if (setup.script && setup.workdir) base.env.emplace("PYTHONPATH", base.directory);
    base.limits.push_back(confine::resource_limit::fixed(RLIMIT_CORE, 0));
    run.box = std::make_shared<sandbox>(
        std::make_shared<process::keeper_slot>(parent_, std::move(policy), std::nullopt), root_,
        std::move(base));
}

task<> workspace::dispose(one_shot& run) {
    if (run.box) co_await run.box->close(process::exit_reason::killed);
    if (run.scratch.empty()) co_return;
    try {
        co_await remove_trees({run.scratch});
    } catch (...) {
        io::spawn("clean-up", keep_trying("the removal of " + run.scratch,
                                          [path = run.scratch] { return remove_trees({path}); }));
        throw;
    }
}

}  // namespace sbx::sandbox

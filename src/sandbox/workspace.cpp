#include "sbx/sandbox/workspace.hpp"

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

void make_private_directory(const std::string& path) {
    sys::check(::mkdir(path.c_str(), S_IRWXU), "make the directory", path);
}

// The kernel counts a uid's tasks together, and does not count root's at all.
void allow_for_present_tasks(std::vector<confine::resource_limit>& limits) {
    const uid_t uid = ::getuid();
    if (uid == 0)
        std::erase_if(limits,
                      [](const confine::resource_limit& limit) { return limit.resource == RLIMIT_NPROC; });
    for (confine::resource_limit& limit : limits) {
        if (limit.resource == RLIMIT_NPROC)
            limit.soft = limit.hard = limit.hard + sys::count_tasks_of(uid) + 1;  // And the keeper.
    }
}

// Makes the run's directories, and gives the policy that opens them to it. The first is its own.
confine::policy lay_out(one_shot& run, const run_setup& setup, const files::root& root) {
    const std::string& base = root.trees[0].real;
    std::string workdir;
    if (setup.workdir) workdir = files::make_directory({root, *setup.workdir});
    if (workdir == base) sys::fail_invalid("workdir must be a directory under the base, not the base itself");

    const std::string scratch = text::cat(base, "/", files::reserved_prefix, sys::random_hex(16));
    make_private_directory(scratch);
    run.scratch = scratch;
    confine::policy policy{.private_view = setup.private_view};
    const auto add = [&](const std::string& real, const std::string& visible) {
        policy.writable.push_back(visible);
        if (setup.private_view) policy.binds.push_back({real, visible});
    };
    std::string home = scratch;
    if (setup.private_view) make_private_directory(home += "/home");
    add(home, setup.private_view ? confine::private_home : home);
    for (const std::string& visible :
         setup.private_view ? temporary_directories() : std::vector<std::string>{}) {
        const std::string real = text::cat(scratch, "/", policy.binds.size());
        make_private_directory(real);
        add(real, visible);
    }
    if (setup.workdir) add(workdir, workdir);

    if (setup.script) {
        constexpr std::string_view name = "/.script.py";
        sys::write_at(
            sys::open(sys::working_directory, text::cat(home, name), O_WRONLY | O_CREAT | O_EXCL, 0600),
            *setup.script, 0, "the script");
        run.script_path = text::cat(policy.writable[0], name);
    }
    return policy;
}

}  // namespace

workspace::workspace(process::supervisor& parent, const std::string& base)
    : parent_{parent}, root_{.kind = files::boundary::fenced, .trees = {{base, base}}},
      lock_{sys::open(sys::working_directory, base, O_RDONLY | O_DIRECTORY)} {}

task<> workspace::open() {
    // Servers may share a base. Only one that is alone there knows that no such directory is in use.
    if (::flock(lock_.raw(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        std::vector<std::string> leftovers;
        for (const sys::directory_entry& entry : sys::read_all_entries(lock_)) {
            const auto status = entry.name.starts_with(files::reserved_prefix)
                                    ? sys::status_at(lock_, entry.name)
                                    : std::nullopt;
            if (status && S_ISDIR(status->st_mode))
                leftovers.push_back(sys::join_path(root_.trees[0].real, entry.name));
        }
        co_await remove_trees(std::move(leftovers));
    }
    ::flock(lock_.raw(), LOCK_SH);

    co_await try_confinement(parent_, {});
    view_obstacle_ = co_await try_private_view(parent_);
}

task<> workspace::prepare(one_shot& run, run_setup setup) {
    confine::policy policy = co_await io::offload([&] {
        allow_for_present_tasks(setup.limits);
        return lay_out(run, setup, root_);
    });
    const std::string own = policy.writable.front();
    profile base{.env = std::move(setup.env),
                 .directory = setup.workdir ? policy.writable.back() : own,
                 .limits = std::move(setup.limits)};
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

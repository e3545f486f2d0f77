// No text may lead out of a root, and the path that the server shows must mean the same file again.

#include "sbx/files/location.hpp"
#include "sbx/files/root.hpp"

#include "../unit/support/scratch.hpp"
#include "support/target.hpp"

namespace sbx::test {
namespace {

// Never changed after this, so that every input meets the same tree.
struct maze {
    maze() {
        disk.file("out/f");
        disk.file("top/d/f");
        disk.file("top/.tmp1/f");
        disk.link("top/in", "d");
        disk.link("top/abs", disk / "top/d");
        disk.link("top/d/up", "..");
        disk.link("top/d/run", "../.tmp1");
        disk.link("top/out", "d/up/../out");
        disk.link("top/far", disk / "top/../out");
        disk.link("top/loop", "loop");
    }

    scratch disk;
    std::string top = disk / "top";
    files::root home{.kind = files::boundary::home, .trees = {{"/home/sandbox", top}}};
    files::root base{.kind = files::boundary::workspace, .trees = {{top, top}}};
};

void check(const files::path& where) {
    for (const std::string& name : where.names())
        require(!name.empty() && name != "." && name != ".." && !name.contains('/') && !name.contains('\0'));
    const files::path again{where.under(), where.shown()};
    require(again.names() == where.names() && again.start() == where.start());

    const auto found = unless_refused([&] { return locate(where, files::last_link::follow); });
    if (!found) return;
    // The kernel says where the descriptor really is.
    const std::string directory =
        sys::link_target(sys::working_directory, proc_path(found->directory)).value();
    const std::string reached = found->name == "." ? directory : sys::join_path(directory, found->name);
    require(found->name != ".." && reached == found->real_path && sys::is_within(reached, where.start()));
    require(!sys::link_target(found->directory, found->name));

    const std::string below = reached.substr(where.start().size());
    require(where.under().kind == files::boundary::home ? files::split_path(below) == where.names()
                                                        : !below.starts_with("/.tmp"));
}

}  // namespace

void fuzz(std::string_view input) {
    static const maze world;
    for (const files::root* under : {&world.home, &world.base}) {
        const auto where = unless_refused([&] { return files::path{*under, input}; });
        if (under == &world.home) require(where.has_value() == (!input.empty() && !input.contains('\0')));
        if (where) check(*where);
    }
}

}  // namespace sbx::test

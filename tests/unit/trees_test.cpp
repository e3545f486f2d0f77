#include "sbx/files/copy.hpp"
#include "sbx/files/listing.hpp"
#include "sbx/files/removal.hpp"
#include "sbx/files/tar_filter.hpp"
#include "sbx/text/strings.hpp"

#include "support/random.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace sbx::test {
namespace {

using files::reach;
using files::removal;
using name_list = std::vector<std::string>;

int steps_to_finish(auto&& work) {
    int steps = 1;
    while (work.step()) ++steps;
    return steps;
}

class Tree : public testing::Test {
protected:
    Tree() { disk.file("out/kept", "kept"); }

    // The names sort on both sides of `/`, and start with one another.
    void grow(dice& random, const std::string& directory, int depth) const {
        disk.directory(directory);
        for (const char* name : {"a", "a b", "a.", "a0", "b\n", "\xFF"}) {
            const std::string path = directory + "/" + name;
            const std::size_t kind = random.below(depth > 0 ? 6 : 3);
            if (kind == 1) disk.file(path, random.bytes(random.below(50)));
            if (kind == 2) disk.link(path, disk / "out");
            if (kind > 3) grow(random, path, depth - 1);
        }
    }

    name_list page(reach how_far, const std::string& after, std::size_t limit, bool& has_more,
                   std::size_t expected) const {
        name_list names;
        const auto take = [&](std::string_view name, const auto&) {
            if (names.size() == limit) return false;
            names.emplace_back(name);
            return true;
        };
        has_more = files::list({home, "."}, how_far, after, take, expected);
        return names;
    }

    void copy(std::optional<uid_t> old_owner = ::geteuid()) const {
        steps_to_finish(files::tree_copy{{.from = top,
                                          .to = disk.directory("copy"),
                                          .new_owner = ::geteuid(),
                                          .old_owner = old_owner,
                                          .old_name = "/old",
                                          .new_name = "/newer"}});
    }

    scratch disk;
    std::string top = disk.directory("top");
    files::root home{.kind = files::boundary::home, .trees = {{top, top}}};
};

// A copy's group gets the number of its owner.
class TreeCopy : public Tree {
    void SetUp() override {
        if (::geteuid() != 0 && ::geteuid() != ::getegid())
            GTEST_SKIP() << "needs root, or a gid equal to the uid";
    }
};

TEST_F(Tree, EveryPageIsASliceOfTheSortedPaths) {
    dice random{7};
    grow(random, "top", 3);
    std::set<std::string> model = disk.below("top");
    ASSERT_GT(model.size(), 20U);
    name_list cursors{""};
    for (const std::string& name : model) cursors.insert(cursors.end(), {name, name + "/", name + "!"});

    for (const reach how_far : {reach::whole_tree, reach::one_directory}) {
        if (how_far == reach::one_directory)
            std::erase_if(model, [](const std::string& name) { return name.contains('/'); });
        for (const std::string& after : cursors) {
            const std::size_t limit = 1 + random.below(12);
            const name_list rest{model.upper_bound(after), model.end()};
            bool has_more = false;
            ASSERT_EQ(page(how_far, after, limit, has_more, random.below(limit + 1)),
                      name_list(rest.begin(), rest.begin() + std::min(limit, rest.size())))
                << after;
            ASSERT_EQ(has_more, rest.size() > limit) << after;
        }
    }
}

TEST_F(Tree, AVisitorMayTakeMoreThanWasExpected) {
    for (int i = 0; i < 7; ++i) disk.directory(fmt::format("top/{}", i));
    for (int i = 0; i < 300; ++i) disk.file(fmt::format("top/{}/{}", i % 7, i));
    const std::set<std::string> model = disk.below("top");
    for (const std::size_t expected : {0, 1, 2, 5, 1000}) {
        bool has_more = true;
        EXPECT_EQ(page(reach::whole_tree, "", 1000, has_more, expected),
                  name_list(model.begin(), model.end()));
        EXPECT_FALSE(has_more);
    }
}

TEST_F(Tree, RemovalTakesTheWholeTreeAndFollowsNoLink) {
    dice random{8};
    grow(random, "top/doomed", 3);
    disk.link("top/doomed/link", disk / "out");
    disk.link("top/link", disk / "out");
    disk.file("top/doomed/locked/f");
    std::filesystem::permissions(disk / "top/doomed/locked", std::filesystem::perms::none);
    for (const char* name : {"doomed", "link"})
        steps_to_finish(removal::of({home, name}, removal::depth::whole_tree));
    EXPECT_EQ(disk.below(""), (std::set<std::string>{"out", "out/kept", "top"}));
}

TEST_F(Tree, RemovalWorksInSlicesBeyondTheLongestPath) {
    sys::unique_fd here = sys::open(sys::working_directory, top, O_PATH);
    for (int depth = 0; depth < 500; ++depth) {
        ASSERT_EQ(::mkdirat(here.raw(), "0123456789", 0700), 0);
        here = sys::open(here, "0123456789", O_PATH);
    }
    EXPECT_GT(steps_to_finish(removal::of_scratch(top)), 1);
    steps_to_finish(removal::of_scratch(top));  // A missing one is fine.
    EXPECT_EQ(disk.below(""), (std::set<std::string>{"out", "out/kept"}));
}

TEST_F(Tree, RemovalRefusesTheTopAFullDirectoryAndAMissingFile) {
    disk.file("top/d/f");
    using enum removal::depth;
    EXPECT_TRUE(is_refused([&] { removal::of({home, "d/../.."}, whole_tree); }, "the home"));
    EXPECT_TRUE(is_refused([&] { removal::of({home, "d"}, one_entry); }, "not empty"));
    EXPECT_TRUE(is_refused([&] { removal::of({home, "no"}, whole_tree); }, "no'", sys::cause::not_found));
    EXPECT_EQ(disk.below("top"), (std::set<std::string>{"d", "d/f"}));
}

TEST_F(Tree, RemovalOfBelongingsGoesByOwner) {
    disk.file("top/d/f");
    steps_to_finish(removal::of_belongings(top, {::geteuid() + 1}));
    EXPECT_EQ(disk.below("top").size(), 2U);
    steps_to_finish(removal::of_belongings(top, {::geteuid()}));
    EXPECT_EQ(disk.below("top").size(), 0U);
}

TEST_F(Tree, RemovalOfBelongingsLeavesWhatIsOlderAndSaysSo) {
    disk.file("top/d/old");
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
    const sys::file_time since = sys::file_clock_now();
    disk.file("top/d/new");
    disk.file("top/e/new");
    removal search = removal::of_belongings(top, {::geteuid(), ::geteuid() + 1}, since);
    steps_to_finish(search);
    EXPECT_EQ(disk.below("top"), (std::set<std::string>{"d", "d/old"}));
    EXPECT_EQ(search.owners_left(), std::set{::geteuid()});
}

TEST_F(TreeCopy, KeepsContentModesAndTimes) {
    dice random{7};
    grow(random, "top", 3);
    disk.file("top/1/2/3/4/5/6/7/8/script", "#!");
    std::filesystem::permissions(disk / "top/1/2/3/4/5/6/7/8/script", std::filesystem::perms{0551});
    ASSERT_EQ(::mkfifo((disk / "top/fifo").c_str(), 0640), 0);
    const timespec long_ago[] = {{1, 0}, {1'000'000, 123}};
    for (const std::string& name : disk.below("top"))
        ASSERT_EQ(::utimensat(AT_FDCWD, (disk / ("top/" + name)).c_str(), long_ago, AT_SYMLINK_NOFOLLOW), 0);
    copy();

    ASSERT_EQ(disk.below("copy"), disk.below("top"));
    for (const std::string& name : disk.below("top")) {
        const sys::file_status original = disk.status("top/" + name);
        const sys::file_status copied = disk.status("copy/" + name);
        EXPECT_EQ(copied.st_mode, original.st_mode) << name;
        EXPECT_EQ(copied.st_mtim.tv_sec, original.st_mtim.tv_sec) << name;
        EXPECT_EQ(copied.st_mtim.tv_nsec, original.st_mtim.tv_nsec) << name;
        if (S_ISREG(original.st_mode)) EXPECT_EQ(disk.read("copy/" + name), disk.read("top/" + name));
    }
    EXPECT_EQ(disk.status("copy").st_mode & 07777, 0700U);
}

TEST_F(TreeCopy, KeepsHardLinksAndHoles) {
    disk.file("top/d/one", "start");
    sys::write_at(sys::open(sys::working_directory, disk / "top/d/one", O_WRONLY), "middle", 4 << 20, "one");
    std::filesystem::resize_file(disk / "top/d/one", 8 << 20);
    std::filesystem::create_hard_link(disk / "top/d/one", disk / "top/two");
    copy();
    EXPECT_EQ(disk.status("copy/d/one").st_ino, disk.status("copy/two").st_ino);
    EXPECT_NE(disk.status("copy/two").st_ino, disk.status("top/two").st_ino);
    EXPECT_LE(disk.status("copy/two").st_blocks, 2 * disk.status("top/two").st_blocks);
    EXPECT_TRUE(disk.read("copy/two") == disk.read("top/two"));
}

TEST_F(TreeCopy, RetargetsOnlyTheLinksIntoTheSource) {
    disk.link("top/inside", "/old/f");
    disk.link("top/beside", "/older");
    copy();
    EXPECT_EQ(sys::link_target(sys::working_directory, disk / "copy/inside"), "/newer/f");
    EXPECT_EQ(sys::link_target(sys::working_directory, disk / "copy/beside"), "/older");
}

TEST_F(TreeCopy, LeavesOutWhatAnotherOwns) {
    disk.file("top/f");
    copy(::geteuid() + 1);
    EXPECT_EQ(disk.below("copy").size(), 0U);
}

// The data is all zeros, so a watcher that fails to skip it takes it for the end marker.
std::string tar_member(char type, std::size_t declared, std::size_t data_blocks) {
    std::string member(512 * (1 + data_blocks), '\0');
    member[0] = 'f';
    const std::string size = fmt::format("{:o}", declared);
    member.replace(124, 11, std::string(11 - size.size(), '0') + size);
    member[156] = type;
    return member;
}

TEST(TarFilter, LacksTheMarkerUntilItHasArrivedHoweverTheStreamIsCut) {
    const std::string archive = tar_member('5', 0, 0) + tar_member('0', 513, 2) + tar_member('1', 700, 0) +
                                tar_member('L', 100, 1) + tar_member('\0', 512, 1) + std::string(512, '\0');
    dice random{9};
    for (const std::size_t longest : {1, 7, 512, 2000}) {
        files::tar_filter watcher{files::tar_filter::directories::open_to_owner};
        std::string out;
        for (const std::string_view part : random.cut(archive, longest)) {
            ASSERT_TRUE(watcher.lacks_end_marker()) << part.data() - archive.data();
            watcher.feed(part, out);
        }
        EXPECT_EQ(out, archive);
        EXPECT_FALSE(watcher.lacks_end_marker());
    }
}

TEST(TarFilter, LeavesWhatItCannotFollowToTar) {
    for (const std::string& stream : {tar_member('S', 4096, 0), std::string(512, 'x')}) {
        files::tar_filter watcher{files::tar_filter::directories::open_to_owner};
        std::string out;
        watcher.feed(stream, out);
        EXPECT_EQ(out, stream);
        EXPECT_FALSE(watcher.lacks_end_marker());
    }
}

}  // namespace
}  // namespace sbx::test

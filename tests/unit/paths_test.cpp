#include "sbx/files/location.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/files/root.hpp"
#include "sbx/files/upload.hpp"

#include "support/random.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

void write_to(const files::path& where, std::string_view bytes) {
    files::write(where, {}, bytes);
}

using files::boundary;
using files::last_link;
using namespace std::literals;

files::root rooted(boundary kind, const std::string& top) {
    return {.kind = kind, .trees = {{top, top}}};
}

std::string random_path(dice& random, const auto& names) {
    std::string text{random.pick(names)};
    for (std::size_t more = random.below(5); more > 0; --more)
        text.append(1 + random.below(2), '/').append(random.pick(names));
    return text;
}

std::string normal(const std::string& text) {
    std::string result = std::filesystem::path{text}.lexically_normal();
    if (result.size() > 1 && result.ends_with('/')) result.pop_back();
    return result;
}

constexpr std::string_view plain_names[] = {"a", "b", ".", "..", "...", "a b", "\xFF"};

TEST(Path, InAHomeItIsTheNormalFormBelowTheTop) {
    const files::root home = rooted(boundary::home, "/homes/me");
    dice random{4};
    for (int round = 0; round < 500; ++round) {
        const std::string text = random_path(random, plain_names);
        const std::string expected = normal("/homes/me" + normal("/" + text));
        ASSERT_EQ(files::path(home, text).shown(), expected) << text;
        ASSERT_EQ(files::path(home, "/" + text).shown(), expected) << text;
        ASSERT_EQ(files::path(home, expected).shown(), expected) << text;
    }
}

TEST(Path, OnlyTheOwnHomeIsAPrefix) {
    const files::root home = rooted(boundary::home, "/homes/me");
    EXPECT_EQ(files::path(home, "//homes/./me/x").shown(), "/homes/me/x");
    EXPECT_EQ(files::path(home, "/homes/me2/x").shown(), "/homes/me/homes/me2/x");
    EXPECT_EQ(files::path(home, "/homes/me/../you/x").shown(), "/homes/me/you/x");
    EXPECT_EQ(files::path(home, "homes/me/x").shown(), "/homes/me/homes/me/x");
}

TEST(Path, ATildeIsTheHomeExceptInAFence) {
    files::root under = rooted(boundary::none, "/top");
    under.home = "/me";
    EXPECT_EQ(files::path(under, "~//x").whole(), "/me/x");
    EXPECT_EQ(files::path(under, "~x").whole(), "/top/~x");
    for (const boundary kind : {boundary::home, boundary::view})
        EXPECT_EQ(files::path(rooted(kind, "/top"), "~//x").shown(), "/top/x");
    EXPECT_EQ(files::path(rooted(boundary::workspace, "/top"), "~/x").shown(), "~/x");
}

TEST(Path, AFenceRefusesExactlyWhatClimbsOut) {
    const files::root base = rooted(boundary::workspace, "/base");
    dice random{5};
    for (int round = 0; round < 500; ++round) {
        const std::string text = random_path(random, plain_names);
        const std::string expected = normal(text);
        if (expected == ".." || expected.starts_with("../")) {
            ASSERT_TRUE(is_refused([&] { files::path(base, text); }, "outside")) << text;
        } else {
            ASSERT_EQ(files::path(base, text).shown(), expected) << text;
            ASSERT_EQ(files::path(base, "/base/" + text).shown(), expected) << text;
        }
    }
    EXPECT_TRUE(is_refused([&] { files::path(base, "/basement"); }, "outside"));
}

TEST(Path, EmptyTextAndNulAreRefusedUnderEveryRoot) {
    for (const boundary kind : {boundary::none, boundary::home, boundary::workspace}) {
        const files::root under = rooted(kind, "/top");
        EXPECT_EQ(files::path(under, "a/b/").last_name(), "b");
        EXPECT_TRUE(is_refused([&] { files::path(under, ""); }, "empty"));
        EXPECT_TRUE(is_refused([&] { files::path(under, "a\0b"sv); }, "NUL"));
    }
}

class Locate : public testing::Test {
protected:
    Locate() {
        disk.file("out/f", "secret");
        disk.file("top/d/f", "inside");
        disk.link("top/near", "d");
        disk.link("top/absolute", disk / "top/d");
        disk.link("top/d/up", "..");
        disk.link("top/away", "../out");
        disk.link("top/far", disk / "out");
        disk.link("top/dangling", "../out/new");
        disk.link("top/detour", "missing/../../out");
        disk.link("top/loop", "loop");
    }

    static std::optional<sys::file_id> reached(const files::root& under, const std::string& text) try {
        const files::location found = locate(files::path{under, text}, last_link::follow);
        return sys::status_at(found.directory, found.name).transform(sys::file_id::of);
    } catch (const sys::failure&) {
        return std::nullopt;
    }

    std::optional<sys::file_id> reached_by_kernel(const std::string& text) const {
        const sys::unique_fd file = sys::try_open(sys::working_directory, disk / ("top/" + text), O_PATH);
        return file ? std::optional{sys::file_id::of(sys::status_of(file))} : std::nullopt;
    }

    scratch disk;
    files::root home = rooted(boundary::home, disk / "top");
    files::root base = rooted(boundary::workspace, disk / "top");
};

TEST_F(Locate, AgreesWithTheKernelExceptOnTheLinksThatItsRootForbids) {
    constexpr std::string_view names[] = {"d", "d", "d/up", "f", "near", "absolute", "away", "far", "loop"};
    files::root view = rooted(boundary::view, disk / "top");
    view.view_top = std::make_shared<sys::unique_fd>(sys::open(sys::working_directory, "/", O_PATH));
    dice random{6};
    int found = 0;
    for (int round = 0; round < 600; ++round) {
        const std::string text = random_path(random, names);
        const auto expected = reached_by_kernel(text);
        const bool leaves = text.contains("away") || text.contains("far") || text.contains("up");
        const bool has_link = text.find_first_not_of("df/") != text.npos;
        ASSERT_EQ(reached({}, disk / ("top/" + text)), expected) << text;
        ASSERT_EQ(reached(view, text), expected) << text;
        ASSERT_EQ(reached(base, text), leaves ? std::nullopt : expected) << text;
        ASSERT_EQ(reached(home, text), has_link ? std::nullopt : expected) << text;
        found += expected ? 1 : 0;
    }
    EXPECT_GT(found, 100);
}

TEST_F(Locate, AHomeDescribesALastLinkWithoutFollowingIt) {
    EXPECT_TRUE(S_ISLNK(files::describe({home, "far"}).value().st_mode));
    EXPECT_TRUE(is_refused([&] { files::read({home, "far/f"}, 0, {}, 100); }, "symlink"));
    EXPECT_EQ(files::read({home, "d/f"}, 2, 3, 100).bytes, "sid");
}

TEST_F(Locate, AWriteThatWouldEscapeChangesNothing) {
    const auto before = disk.below("");
    for (const files::root* under : {&home, &base}) {
        for (const char* text : {"away/f", "far/a/b", "dangling", "dangling/x", "detour/f", "d/up/away/f"})
            EXPECT_TRUE(is_refused([&] { write_to({*under, text}, "x"); }, "symlink")) << text;
    }
    EXPECT_EQ(disk.below(""), before);
    EXPECT_EQ(disk.read("out/f"), "secret");
    write_to({base, "near/a/b"}, "x");
    EXPECT_EQ(disk.read("top/d/a/b"), "x");
}

TEST_F(Locate, TheDirectoriesOfRunsAreReservedAtTheTopOnly) {
    disk.file("top/.tmp1/f");
    disk.link("top/run", ".tmp1");
    for (const char* text : {".tmp1", ".tmp1/f", "run/f", "d/../.tmp2"})
        EXPECT_TRUE(is_refused([&] { locate({base, text}, last_link::follow); }, "reserved")) << text;
    EXPECT_EQ(locate({base, "near/.tmp1"}, last_link::follow).real_path, disk / "top/d/.tmp1");
}

TEST_F(Locate, AnUploadReplacesItsTargetWholeOrNotAtAll) {
    const auto before = disk.below("");
    std::filesystem::permissions(disk / "top/d/f", std::filesystem::perms{0751});
    {
        const files::upload dropped{{home, "d/f"}, {}};
        sys::write_at(dropped.sink(), "half", 0, "the upload");
    }
    EXPECT_EQ(disk.read("top/d/f"), "inside");
    write_to({home, "d/f"}, "new");
    EXPECT_EQ(disk.read("top/d/f"), "new");
    EXPECT_EQ(disk.status("top/d/f").st_mode & 07777, 0751U);
    EXPECT_EQ(disk.below(""), before);
}

}  // namespace
}  // namespace sbx::test

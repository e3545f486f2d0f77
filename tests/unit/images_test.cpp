#include "sbx/images/accounts.hpp"
#include "sbx/images/manifest.hpp"
#include "sbx/images/record.hpp"

#include "support/refusal.hpp"
#include "support/scratch.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

sys::account account_of(std::string_view wanted) {
    const images::account_files known{
        "# ann:x:7:7::/comment:\n"
        "root:x:0:0:root:/root:/bin/sh\r\n"
        "broken\n"
        "ann:x:1000:100::/home/ann:/bin/sh\n"
        "far:x:70000:0::/:\n"
        "nowhere:x:1001:1001",
        "users:x:100:ann\nsudo:x:27:bob, ann\nannex:x:28:anna\nhigh:x:70000:ann\n"};
    return images::find_account(known, wanted, 65536);
}

auto ids_of(const sys::account& user) {
    return std::tuple{user.ids.uid, user.ids.gid, user.ids.groups};
}

TEST(ImageAccounts, ANameAndItsNumberGiveTheSameAccount) {
    for (const char* wanted : {"ann", "1000"}) {
        const sys::account ann = account_of(wanted);
        EXPECT_EQ(std::tie(ann.name, ann.home, ann.ids.is_root), std::tuple("ann", "/home/ann", false));
        EXPECT_EQ(ids_of(ann), std::tuple(1000U, 100U, std::vector<gid_t>{100, 27}));
    }
    EXPECT_EQ(account_of("nowhere").home, "/");
}

TEST(ImageAccounts, AGroupReplacesAllOthers) {
    EXPECT_EQ(ids_of(account_of("ann:sudo")), std::tuple(1000U, 27U, std::vector<gid_t>{27}));
    EXPECT_EQ(ids_of(account_of("5:6")), std::tuple(5U, 6U, std::vector<gid_t>{6}));
}

TEST(ImageAccounts, RootAndNumbersNeedNoEntry) {
    for (const char* wanted : {"", "root", "0", "root:root"})
        EXPECT_TRUE(images::find_account({}, wanted, 65536).ids.is_root) << wanted;
    EXPECT_EQ(ids_of(account_of("7")), std::tuple(7U, 0U, std::vector<gid_t>{0}));
    EXPECT_EQ(account_of("7").home, "/");
}

TEST(ImageAccounts, UnknownNamesAndHighIdsAreRefused) {
    for (const char* wanted : {"bob", "broken", "ann:nothing", "-1"})
        EXPECT_TRUE(is_refused([&] { account_of(wanted); }, "does not exist")) << wanted;
    for (const char* wanted : {"far", "65536", "0:65536", "ann:high"})
        EXPECT_TRUE(is_refused([&] { account_of(wanted); }, "above 65535")) << wanted;
}

TEST(ImageNames, DockersSpellingsAreOneName) {
    for (const char* name : {"ubuntu", "ubuntu:latest", "library/ubuntu", "docker.io/library/ubuntu:latest"})
        EXPECT_EQ(images::short_name(name), "ubuntu");
    EXPECT_EQ(images::short_name("example.org/library/a:1"), "example.org/library/a:1");
    for (const std::string& name :
         {std::string{}, std::string{"a b"}, std::string{"é"}, std::string(256, 'a')})
        EXPECT_TRUE(is_refused([&] { images::short_name(name); }, "not an image's name"));
}

TEST(ImageRecords, AllFieldsComeBack) {
    const images::image written{"a:1",
                                "sha256:0",
                                12,
                                {{"A=\"\n", "B="}, "ann:1", "/w"},
                                {std::make_shared<images::layer>(images::layer{"0f", "sha256:1", 5})},
                                {}};
    const images::image got = images::from_record(images::to_record(written));
    EXPECT_EQ(std::tie(got.name, got.id, got.created_at_ms), std::tuple("a:1", "sha256:0", 12));
    EXPECT_EQ(std::tie(got.config.env, got.config.user, got.config.working_directory),
              std::tie(written.config.env, written.config.user, written.config.working_directory));
    const images::layer& only = *got.layers.at(0);
    EXPECT_EQ(std::tie(only.directory, only.digest, only.size), std::tuple("0f", "sha256:1", 5U));
}

TEST(ImageRecords, ALayerCannotLieOutsideTheStore) {
    const images::image written{.layers = {std::make_shared<images::layer>(images::layer{"..", "", 0})}};
    EXPECT_TRUE(
        is_refused([&] { images::from_record(images::to_record(written)); }, "not the name of a layer"));
}

TEST(ImageManifests, DeepNestingIsRefusedWithoutRecursion) {
    const scratch disk;
    const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
    disk.file("manifest.json", R"([{"Config":"c","Layers":["l"]}])");
    disk.file("c", R"({"rootfs":{"diff_ids":["sha256:1"]}})");
    const images::unpacked_archive archive{disk / ""};
    EXPECT_EQ(archive.read_manifest().value().layers.at(0).digest, "sha256:1");
    disk.file("c", R"({"rootfs":{"diff_ids":[)" + deep + "]}}");
    EXPECT_TRUE(is_refused([&] { return archive.read_manifest(); }, "damaged"));
}

}  // namespace
}  // namespace sbx::test

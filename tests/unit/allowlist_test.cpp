#include "sbx/sandbox/allowlist.hpp"
#include "sbx/text/strings.hpp"

#include "support/random.hpp"
#include "support/refusal.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

using rules = std::vector<std::string>;
using sandbox::egress_target;
using sandbox::whose;

// For a name, `resolved` is what DNS gave.
bool reaches(const rules& given, std::string_view authority, std::string_view resolved = "",
             whose owner = whose::anothers) {
    const sandbox::allowlist list{given};
    const auto wanted = egress_target::parse(authority, 80);
    return list.may_allow(wanted) &&
           list.allows(wanted, wanted.number ? *wanted.number : io::parse_address(resolved).value(), owner);
}

constexpr std::string_view public_addresses[] = {
    "1.0.0.0",         "9.255.255.255", "11.0.0.0",     "100.63.255.255", "100.128.0.0",  "172.15.255.255",
    "172.32.0.0",      "192.0.2.1",     "198.17.255.1", "198.20.0.0",     "198.51.100.1", "203.0.113.1",
    "223.255.255.255", "[2001:db8::1]", "[2001:200::]", "[3fff::1]"};
constexpr std::string_view private_addresses[] = {
    "10.0.0.0",       "10.255.255.255", "100.64.0.0",  "100.127.255.255", "172.16.0.0",
    "172.31.255.255", "192.0.0.1",      "192.88.99.1", "192.168.0.1",     "198.18.0.0",
    "198.19.255.255", "240.0.0.1",      "[fc00::1]",   "[fec0::1]",       "[2001::1]",
    "[2001:1ff::1]",  "[64:ff9b:1::1]", "[100::1]",    "[5f00::1]"};
constexpr std::string_view local_addresses[] = {
    "0.0.0.0",   "0.1.2.3",         "127.0.0.1",     "127.255.255.255", "169.254.169.254",
    "224.0.0.1", "255.255.255.255", "168.63.129.16", "100.100.100.200", "[::]",
    "[::1]",     "[fe80::1]",       "[febf::1]",     "[ff02::1]",       "[fd00:ec2::254]"};

TEST(Allowlist, WildcardsReachOnlyWhatIsPublic) {
    const auto expect = [](std::string_view address, bool is_allowed) {
        EXPECT_EQ(reaches({"*"}, address), is_allowed) << address;
        EXPECT_EQ(reaches({"*"}, "a.test", address), is_allowed) << address;
        EXPECT_EQ(reaches({"*.test"}, "a.test", address), is_allowed) << address;
        EXPECT_FALSE(reaches({"*"}, address, "", whose::the_hosts)) << address;
    };
    for (const auto address : public_addresses) expect(address, true);
    for (const auto address : private_addresses) expect(address, false);
    for (const auto address : local_addresses) expect(address, false);
}

TEST(Allowlist, ANameReachesALocalAddressOnlyWithARuleForThatToo) {
    for (const auto address : private_addresses)
        EXPECT_TRUE(reaches({"a.test"}, "a.test", address)) << address;
    for (const auto address : local_addresses) {
        const std::string number{address};
        EXPECT_FALSE(reaches({"a.test", "*", number + ":81"}, "a.test", address)) << address;
        EXPECT_FALSE(reaches({"*", number}, "a.test", address)) << address;
        EXPECT_TRUE(reaches({"a.test", number}, "a.test", address)) << address;
    }
}

TEST(Allowlist, NamesMatchWholeLabelsInAnyCase) {
    const auto may_look_up = [](std::string_view authority) {
        return sandbox::allowlist{{"Example.ORG.", " *.example.com:443", "10.0.0.0/8"}}.may_allow(
            egress_target::parse(authority));
    };
    for (const char* allowed :
         {"example.org:1", "EXAMPLE.org.:2", "a.example.com:443", "a.b.example.com.:443"})
        EXPECT_TRUE(may_look_up(allowed)) << allowed;
    for (const char* refused : {"a.example.org:1", "anexample.org:1", "example.org.test:1", "example.com:443",
                                "anexample.com:443", "a.example.com:80"})
        EXPECT_FALSE(may_look_up(refused)) << refused;
}

TEST(Allowlist, EverySpellingOfAnAddressIsJudgedAlike) {
    dice random{15};
    constexpr unsigned first_bytes[] = {0, 8, 10, 100, 127, 169, 172, 192, 198, 203, 224, 255};
    int allowed = 0;
    for (int round = 0; round < 300; ++round) {
        const unsigned a = random.pick(first_bytes);
        const auto rest = static_cast<unsigned>(2 + random.below((1 << 24) - 2));
        const unsigned whole = (a << 24) | rest;
        const std::string plain = io::asio::ip::address_v4{whole}.to_string();
        const std::string halves = fmt::format("{:x}:{:X}", whole >> 16, whole & 0xffff);
        const bool is_public = reaches({"*"}, plain);
        allowed += is_public ? 1 : 0;
        for (const std::string& spelled :
             {plain + ".", fmt::format("{}", whole), fmt::format("0X{:x}", whole),
              fmt::format("0{:o}", whole), fmt::format("0{:o}.{}", a, rest),
              fmt::format("0x{:x}.{}.{}", a, rest >> 16, rest & 0xffff), fmt::format("[::ffff:{}]", plain),
              fmt::format("[0:0:0:0:0:FFFF:{}]", halves), fmt::format("[::{}]", halves),
              fmt::format("[::ffff:0:{}]", halves), fmt::format("[64:ff9b::{}]", plain),
              fmt::format("[2002:{}::1]", halves)}) {
            EXPECT_EQ(reaches({"*"}, spelled), is_public) << spelled;
            EXPECT_TRUE(reaches({plain}, spelled)) << spelled;
            EXPECT_FALSE(reaches({"::/0"}, spelled)) << spelled;
        }
    }
    EXPECT_GT(allowed, 50);
    EXPECT_LT(allowed, 250);
}

TEST(Allowlist, ARangeHoldsExactlyTheAddressesWithItsPrefix) {
    dice random{16};
    for (int round = 0; round < 1000; ++round) {
        const auto first = static_cast<std::uint32_t>(random.below(1ULL << 32));
        const std::size_t bits = random.below(33);
        const std::size_t flipped = random.below(32);
        const auto spell = [](std::uint32_t number) { return io::asio::ip::address_v4{number}.to_string(); };
        const std::string other = spell(first ^ (0x80000000U >> flipped));
        for (const std::string& rule : {fmt::format("{}/{}", spell(first), bits),
                                        fmt::format("[::ffff:{}]/{}:80", spell(first), 96 + bits)})
            EXPECT_EQ(reaches({rule}, other), flipped >= bits) << rule << " " << other;
    }
    for (const char* rule : {"fd00::/8", "[fd00::]/8", "[fd00::/8]:80", "fd12::1", "[FD12::1]:80"}) {
        EXPECT_TRUE(reaches({rule}, "[fd12::1]")) << rule;
        EXPECT_FALSE(reaches({rule}, "[fc12::1]")) << rule;
    }
}

TEST(Allowlist, ABadRuleIsNamed) {
    for (const char* bad :
         {"",     ":80",       "a:",      "a:0",        "a:65536",     "a:b",         "a..b",
          ".a",   "a..",       "*a.b",    "a.*",        "*.",          "**",          "a b",
          "a/b",  "https://a", "u@a",     "é.test",     "10.0.0.0/33", "10.0.0.0/",   "::/129",
          "10.1", "010.0.0.1", "*.0.0.1", "[10.0.0.1]", "[::1",        "[fe80::1%lo]"})
        EXPECT_TRUE(is_refused([&] { sandbox::allowlist({"fine.test", bad}); }, "rule " + text::quoted(bad)))
            << bad;
    EXPECT_TRUE(is_refused([] { sandbox::allowlist(rules(1025, "a")); }, "at most 1024"));
}

TEST(Allowlist, ATargetThatCouldBeReadTwoWaysIsRefused) {
    for (const char* bad : {"a", "a:0", "a@b:80", "a%2eb:80", "a b:80", "a\\b:80", "1.2.3.4.5:80", "a.1:80",
                            "256.0.0.1:80", "[::1%25lo]:80", "[a.test]:80", "a..:80", ":80"})
        EXPECT_TRUE(is_refused([&] { egress_target::parse(bad); }, "cannot connect to")) << bad;
}

}  // namespace
}  // namespace sbx::test

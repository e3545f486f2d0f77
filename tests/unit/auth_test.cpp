#include "sbx/api/grant/claims.hpp"
#include "sbx/auth/crypto.hpp"
#include "sbx/auth/grant.hpp"
#include "sbx/sys/fd.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include "support/refusal.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

constexpr auto unauthorized = sys::cause::unauthorized;

TEST(Hmac, MatchesRfc4231) {
    const std::string long_key(131, '\xAA');
    const std::string cases[][3] = {
        {std::string(20, '\x0B'), "Hi There",
         "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7"},
        {"Jefe", "what do ya want for nothing?",
         "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"},
        {std::string(20, '\xAA'), std::string(50, '\xDD'),
         "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe"},
        {text::from_hex("0102030405060708090a0b0c0d0e0f10111213141516171819").value(),
         std::string(50, '\xCD'), "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b"},
        {std::string(20, '\x0C'), "Test With Truncation", "a3b6167473100ee06e0c796c2955552b"},
        {long_key, "Test Using Larger Than Block-Size Key - Hash Key First",
         "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54"},
        {long_key,
         "This is a test using a larger than block-size key and a larger than block-size data. The key needs "
         "to be hashed before being used by the HMAC algorithm.",
         "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2"}};
    for (const auto& [key, message, expected] : cases)
        EXPECT_EQ(text::to_hex(auth::hmac_sha256(key, message)).substr(0, expected.size()), expected);
}

// The expected values are from Python's hmac module. A key of 64 bytes is the longest that is not hashed.
TEST(Token, IsDerivedAsTheClientDerivesIt) {
    EXPECT_EQ(auth::derive_token(std::string(64, 'k'), "00ff"),
              "d5d7ccd8d2950e100e543a960b86954d88337bdc32cc40c8408139572e5a9150");
    EXPECT_EQ(auth::derive_token(std::string(65, 'k'), "00ff"),
              "068b7a61725f9e5599eadc27a1ffdd3a538484036b64d48c4e515e25e81522fb");
}

TEST(Token, MatchesOnlyItself) {
    EXPECT_TRUE(auth::same_secret("secret", "secret"));
    for (const char* other : {"", "secre", "secret ", "Secret", "secreT"})
        EXPECT_FALSE(auth::same_secret(other, "secret")) << other;
}

// A paragraph of the manual's vectors: lines of a label and a value.
using vector_rows = std::vector<std::pair<std::string, std::string>>;

std::vector<vector_rows> vectors_with(std::string_view second_label) {
    const std::string manual = sys::read_file(SBX_SOURCE_DIR "/docs/grant-mode.md", 1 << 20);
    std::vector<vector_rows> paragraphs(1);
    for (std::string_view rest = manual; !rest.empty();) {
        std::string_view line = text::take_until(rest, '\n');
        if (line.empty() || line.starts_with("```")) {
            paragraphs.emplace_back();
            continue;
        }
        const std::string_view label = text::take_until(line, ' ');
        paragraphs.back().emplace_back(label, text::trim(line));
    }
    std::erase_if(paragraphs,
                  [&](const auto& rows) { return rows.size() < 3 || rows[1].first != second_label; });
    return paragraphs;
}

TEST(GrantVectors, TheHashesOfTheManualHold) {
    const std::vector<vector_rows> vectors = vectors_with("canonical");
    ASSERT_GE(vectors.size(), 6U);
    for (const vector_rows& rows : vectors) {
        const auto& [action, request] = rows[0];
        const auto& [claim, hash] = rows[2];
        EXPECT_EQ(text::to_hex(auth::sha256(rows[1].second)), hash);
        const auth::opened_grant opened =
            auth::open_grant(api::sign_request(action, request, "", 7, "s"), {"s"});
        EXPECT_EQ(api::json_fields::parse(opened.payload).text(claim), hash);
    }
}

TEST(GrantVectors, TheWholeGrantOfTheManualHolds) {
    const vector_rows rows = vectors_with("request").at(0);
    const std::string& secret = rows[0].second;
    const std::string& payload = rows[2].second;
    const std::string& grant = rows.at(3).second;
    const std::uint64_t expires = api::json_fields::parse(payload).count("exp").value();
    EXPECT_EQ(api::sign_request("exec", rows[1].second, "", expires, secret), grant);
    EXPECT_EQ(auth::open_grant(grant, {secret}).payload, payload);
}

TEST(Grant, OpensUnderAnyListedSecretAndSaysWhich) {
    const std::string grant = auth::seal_grant("{}", "old");
    EXPECT_EQ(auth::open_grant(grant, {"old", "new"}).secret_index, 0U);
    EXPECT_EQ(auth::open_grant(grant, {"new", "old"}).secret_index, 1U);
    EXPECT_TRUE(is_refused([&] { auth::open_grant(grant, {"new"}); }, "signature", unauthorized));
    EXPECT_TRUE(is_refused([&] { auth::open_grant(grant, {}); }, "signature", unauthorized));
}

TEST(Grant, NoChangeToItsTextIsAccepted) {
    const std::string grant = auth::seal_grant(R"({"exp":1})", "s");
    std::vector<std::string> changed{grant + "=", grant + ".", " " + grant};
    for (std::size_t i = 0; i < grant.size(); ++i) {
        changed.push_back(grant.substr(0, i));
        changed.emplace_back(grant)[i] ^= 1;
    }
    for (const std::string& other : changed)
        EXPECT_TRUE(is_refused([&] { auth::open_grant(other, {"s"}); }, "signature", unauthorized)) << other;
}

TEST(Claims, AreGoodUntilTheyExpireAndNotTooLongBefore) {
    const auto at = [](double now) { return api::parse_claims(R"({"exp":1000})", now, 10); };
    EXPECT_EQ(at(1000).expires, 1000);
    EXPECT_EQ(at(960).expires, 1000);
    EXPECT_TRUE(is_refused([&] { at(1000.5); }, "expired", unauthorized));
    EXPECT_TRUE(is_refused([&] { at(959.5); }, "further ahead", unauthorized));
}

TEST(Claims, MalformedOnesAreUnauthorized) {
    constexpr const char* cases[][2] = {{"", "'exp'"},
                                        {"[]", "object"},
                                        {R"({"exp":"5"})", "'exp'"},
                                        {R"({"exp":5,"body_hash":"a","file_op_hash":"b"})", "both"},
                                        {R"({"exp":5,"isolation_mode":"vm"})", "'isolation_mode'"},
                                        {R"({"exp":5,"rlimit_overrides":{"cpu":-1}})", "cpu'"}};
    for (const auto& [payload, words] : cases)
        EXPECT_TRUE(is_refused([&] { api::parse_claims(payload, 0, 30); }, words, unauthorized)) << payload;
}

TEST(Pins, AGrantStaysBoundToItsFirstUseUntilItExpires) {
    auth::grant_pins pins;
    pins.pin("long", 100, "first", 0);
    pins.pin("twin", 100, "second", 0);
    pins.pin("short", 10, "second", 0);
    pins.pin("long", 100, "first", 50);
    for (const double now : {50, 100})
        EXPECT_TRUE(is_refused([&] { pins.pin("long", 100, "second", now); }, "first used", unauthorized));
    EXPECT_TRUE(is_refused([&] { pins.pin("long", 100, "first", 101); }, "expired", unauthorized));
}

}  // namespace
}  // namespace sbx::test

#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"
#include "sbx/text/metrics.hpp"
#include "sbx/text/strings.hpp"

#include "support/random.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

using enum text::base64_style;
using namespace std::literals;

TEST(Base64, MatchesRfc4648) {
    constexpr std::string_view encoded[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    for (std::size_t size = 0; size < std::size(encoded); ++size) {
        const std::string_view plain = "foobar"sv.substr(0, size);
        EXPECT_EQ(text::to_base64(plain, standard_padded), encoded[size]);
        EXPECT_EQ(text::from_base64(encoded[size]), plain);
    }
    EXPECT_EQ(text::to_base64("\xFB\xFF", standard_padded), "+/8=");
    EXPECT_EQ(text::to_base64("\xFB\xFF", url_unpadded), "-_8");
}

TEST(Base64, SpellsEveryDigitInEveryPosition) {
    const std::string letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (const auto& [style, last] : {std::pair{standard_padded, "+/"}, std::pair{url_unpadded, "-_"}}) {
        const std::string twice = letters + last + letters + last;
        for (std::size_t first = 0; first < 64; ++first) {
            const std::string digits = twice.substr(first, 64);
            EXPECT_EQ(text::to_base64(text::from_base64(digits).value(), style), digits);
        }
    }
}

TEST(Base64, FindsABreakOrAFaultAtAnyPosition) {
    const std::string digits = "TWFueSBoYW5kcyBtYWtlIGxpZ2h0IHdvcmsu";
    for (std::size_t at = 0; at <= digits.size(); ++at) {
        EXPECT_EQ(text::from_base64(std::string{digits}.insert(at, "\r\n")), "Many hands make light work.");
        EXPECT_EQ(text::from_base64(std::string{digits}.insert(at, "****")), std::nullopt) << at;
    }
}

TEST(Base64, AllowsLineBreaksAndNothingElse) {
    EXPECT_EQ(text::from_base64("Zm9v\r\nYg==\n"), "foob");
    for (const char* bad : {"Z", "Zm9vY", "Zm 9v", "Zg==Zg==", "Zm9*", "Zm9\xFF"})
        EXPECT_EQ(text::from_base64(bad), std::nullopt) << bad;
}

TEST(Encodings, RoundTripRandomBytes) {
    dice random{3};
    for (std::size_t size = 0; size < 200; ++size) {
        const std::string bytes = random.bytes(size);
        for (const auto style : {standard_padded, url_unpadded}) {
            std::string out = "kept";
            text::append_base64(out, bytes, style);
            ASSERT_TRUE(out.starts_with("kept"));
            ASSERT_EQ(text::from_base64(out.substr(4)), bytes);
        }
        ASSERT_EQ(text::from_hex(text::to_hex(bytes)), bytes);
        std::string query;
        for (const char& byte : bytes) query += "%" + text::to_hex({&byte, 1});
        ASSERT_EQ(text::from_query_encoding(query), bytes);
    }
}

TEST(Hex, WritesLowerCaseAndReadsEither) {
    EXPECT_EQ(text::to_hex("\x00\xAB\x7F"sv), "00ab7f");
    EXPECT_EQ(text::from_hex("aBCd"), "\xAB\xCD");
    for (const char* bad : {"a", "abc", "0g", "-1", "+1", " 1", "0x"})
        EXPECT_EQ(text::from_hex(bad), std::nullopt) << bad;
}

TEST(QueryEncoding, DecodesOnceAndKeepsAStrayPercent) {
    EXPECT_EQ(text::from_query_encoding("a+b%2Bc%2520"), "a b+c%20");
    for (const char* stray : {"%", "100%", "%4", "%zz", "%-1"})
        EXPECT_EQ(text::from_query_encoding(stray), stray);
}

TEST(Strings, NumbersMustBeWholeAndInRange) {
    EXPECT_EQ(fmt::format("{} {}", INT64_MIN, UINT64_MAX), "-9223372036854775808 18446744073709551615");
    EXPECT_EQ(text::parse_integer<std::uint16_t>("65535"), 65535);
    for (const char* bad : {"", "65536", "-1", "1 ", "1.0"})
        EXPECT_EQ(text::parse_integer<std::uint16_t>(bad), std::nullopt) << bad;
    EXPECT_EQ(text::parse_decimal("2.5e-1"), 0.25);
    for (const char* bad : {"", ".", "nan", "inf", "1e999", "0x10", "1s"})
        EXPECT_EQ(text::parse_decimal(bad), std::nullopt) << bad;
}

TEST(Strings, ALongOperandIsCutBetweenCharacters) {
    const std::string start(1023, 'x');
    EXPECT_EQ(text::quoted(std::string_view{start + "y"}), "'" + start + "y'");
    EXPECT_EQ(text::quoted(std::string_view{start + "€"}), "'" + start + "...'");
}

TEST(JsonWriter, WritesEachKindOfValue) {
    std::string out;
    text::json_object object{out};
    object.add("a", "x\n").add("b", -1).add("c", true).add("d", std::optional<int>{});
    object.add("e", std::vector<std::string>{"[", ""}).add("f", text::raw_json{"[1]"});
    text::json_object{object.key("g")}.close();
    object.close();
    EXPECT_EQ(out, R"({"a":"x\n","b":-1,"c":true,"d":null,"e":["[",""],"f":[1],"g":{}})");
}

TEST(Metrics, GaugesAndCountersAreDescribed) {
    text::tally outcomes{"seen", "never"};
    for (const char* value : {"seen", "new", "seen"}) outcomes.count(value);
    text::metrics_page page;
    page.gauge("open", "Open now.", 7);
    page.counter("runs_total", "Runs.", "outcome", outcomes);
    EXPECT_EQ(page.text(), R"(# HELP open Open now.
# TYPE open gauge
open 7
# HELP runs_total Runs.
# TYPE runs_total counter
runs_total{outcome="seen"} 2
runs_total{outcome="never"} 0
runs_total{outcome="new"} 1
)");
}

TEST(Metrics, HistogramBucketsAreCumulativeAndIncludeTheirBound) {
    text::duration_histogram durations;
    for (const auto duration : {5000us, 5001us, 10'000'000us, 700'000'000us}) durations.observe(duration);
    text::metrics_page page;
    page.histogram("t", "Times.", durations);
    for (const char* line : {"# TYPE t histogram", R"(t_bucket{le="0.005"} 1)", R"(t_bucket{le="0.01"} 2)",
                             R"(t_bucket{le="5"} 2)", R"(t_bucket{le="10"} 3)", R"(t_bucket{le="600"} 3)",
                             R"(t_bucket{le="+Inf"} 4)", "t_sum 710.010001", "t_count 4"}) {
        EXPECT_TRUE(page.text().contains(fmt::format("\n{}\n", line))) << line << " in\n" << page.text();
    }
}

}  // namespace
}  // namespace sbx::test

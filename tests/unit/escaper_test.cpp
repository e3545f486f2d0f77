// Needs only the text layer, so that it can also run for ARM64, where the escaper uses NEON.

#include "sbx/text/utf8.hpp"

#include "support/escaping.hpp"
#include "support/random.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

constexpr std::size_t slice_bytes = 16 << 10;
constexpr std::size_t block_bytes = 32;
constexpr std::size_t long_text_bytes = 1024;  // From here on, x86-64 uses AVX2 if it can.

std::vector<std::string> every_sample() {
    std::vector<std::string> samples{std::begin(valid_characters), std::end(valid_characters)};
    samples.insert(samples.end(), std::begin(invalid_sequences), std::end(invalid_sequences));
    return samples;
}

testing::AssertionResult agrees(std::string_view bytes) {
    if (escaped(bytes) == reference_escaped(bytes)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(std::string{bytes}) << " gives "
                                       << escaped(bytes) << ", not " << reference_escaped(bytes);
}

TEST(Escaper, WritesKnownAnswersAfterWhatIsThere) {
    std::string out = "kept ";
    text::append_escaped(out, "\"\\/\n\x01\x7F€\xFF\xE2\x82!\u0085\u2028\u2029");
    EXPECT_EQ(out, "kept \\\"\\\\/\\n\\u0001\x7F€\uFFFD\uFFFD!\\u0085\\u2028\\u2029");
    EXPECT_EQ(escaped(""), "");
}

TEST(Escaper, AgreesOnEachSampleAtEveryPlaceInABlock) {
    for (const std::string& sample : every_sample()) {
        const std::string expected = reference_escaped(sample);
        for (std::size_t offset = 0; offset <= 2 * block_bytes; ++offset) {
            // The distance to the end decides whether the vector loop or the scalar one meets it.
            for (const std::size_t rest : {0, 1, 30, 31, 32, 33, 62, 63, 64, 96, int{long_text_bytes}}) {
                const std::string before(offset, 'x');
                const std::string after(rest, 'y');
                ASSERT_EQ(escaped(before + sample + after), before + expected + after);
            }
        }
    }
}

// The parameter is how much plain text follows, which chooses the instructions.
class EscaperBlocks : public testing::TestWithParam<std::size_t> {};

INSTANTIATE_TEST_SUITE_P(Escaper, EscaperBlocks, testing::Values(3 * block_bytes, long_text_bytes));

TEST_P(EscaperBlocks, AgreesOnEachPairOfSamplesAcrossABlockBoundary) {
    const std::string after(GetParam(), 'y');
    const std::vector<std::string> samples = every_sample();
    for (const std::string& first : samples) {
        for (const std::string& second : samples) {
            const std::string expected = reference_escaped(first + second);
            for (std::size_t inside = 0; inside <= first.size() + 1; ++inside) {
                const std::string before(block_bytes - inside, 'x');
                ASSERT_EQ(escaped(before + first + second + after), before + expected + after);
            }
        }
    }
}

TEST_P(EscaperBlocks, AgreesOnEveryFirstByteBeforeEachKindOfSecond) {
    const std::string after(GetParam(), 'y');
    for (int lead = 0; lead < 256; ++lead) {
        for (const char second : std::string_view{"\x7F\x80\x85\x8F\x90\x9F\xA0\xBF\xC0"}) {
            // Exactly as long as the first byte claims, or the length alone would give it away.
            std::string bytes{static_cast<char>(lead), second};
            bytes.append(lead >= 0xF0 ? 2 : lead >= 0xE0 ? 1 : 0, '\xA8');
            ASSERT_EQ(escaped(bytes + after), reference_escaped(bytes) + after);
        }
    }
}

TEST(Escaper, AgreesOnRandomText) {
    constexpr std::string_view ordinary[] = {"a", "word ", "\n", "\"", "é", "世", "😀"};
    dice random{1};
    for (int round = 0; round < 300; ++round) {
        ASSERT_TRUE(agrees(random.bytes(random.below(100))));
        ASSERT_TRUE(agrees(random.joined(valid_characters, random.below(60))));
        std::string damaged = random.joined(ordinary, random.below(round % 2 == 0 ? 80 : 800));
        ASSERT_TRUE(agrees(damaged));
        const std::size_t at = random.below(damaged.size() + 1);
        ASSERT_TRUE(agrees(damaged.insert(at, random.pick(invalid_sequences))));
    }
}

TEST(Escaper, KeepsCharactersWholeAcrossItsSlices) {
    for (const std::string& sample : every_sample()) {
        for (std::size_t size = slice_bytes - 4; size <= slice_bytes; ++size) {
            const std::string before(size, 'x');
            ASSERT_EQ(escaped(before + sample + "y"), before + reference_escaped(sample) + "y");
        }
    }
}

TEST(Escaper, HasRoomForTheWorstGrowth) {
    for (const std::size_t size : {1, 63, 64, 65, 1024, int{slice_bytes}, int{slice_bytes} + 1})
        EXPECT_TRUE(agrees(std::string(size, '\x01')));
}

TEST(Escaper, GivesTheSameTextAtEverySplit) {
    const std::vector<std::string> samples = every_sample();
    dice random{2};
    for (int round = 0; round < 60; ++round) {
        const std::string bytes = random.joined(samples, 30);
        const std::string expected = reference_escaped(bytes);
        for (std::size_t split = 0; split <= bytes.size(); ++split) {
            const std::size_t whole = text::whole_characters(bytes.substr(0, split)).size();
            ASSERT_LE(split - whole, 3U);
            ASSERT_EQ(escaped(bytes.substr(0, whole)) + escaped(bytes.substr(whole)), expected) << split;
        }
    }
}

TEST(Utf8, TellsValidFromInvalid) {
    for (const std::string_view sample : valid_characters) EXPECT_TRUE(text::is_utf8(sample)) << sample;
    for (const std::string_view sample : invalid_sequences) EXPECT_FALSE(text::is_utf8(sample)) << sample;
}

TEST(Utf8, TrimsOnlyTheRemainsOfACutCharacter) {
    EXPECT_EQ(text::whole_characters("a\xF0\x9F\x98"), "a");
    EXPECT_EQ(text::whole_characters("a😀"), "a😀");
    EXPECT_EQ(text::whole_characters("a\xED\xA0"), "a\xED\xA0");  // No further byte can make it valid.
    EXPECT_EQ(text::from_character_start("\x9F\x98\x80z"), "z");
    EXPECT_EQ(text::from_character_start("\x80\x80\x80\x80z"), "\x80z");
}

}  // namespace
}  // namespace sbx::test

#include "support/long_strings.hpp"

#include "sbx/text/json_unescape.hpp"

#include "support/escaping.hpp"
#include "support/random.hpp"
#include "support/refusal.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

constexpr std::string_view good_spellings[] = {
    R"(\")",     R"(\\)",     R"(\/)",     R"(\b\f\n\r\t)", R"(\u0000)",       R"(\u007f)",       R"(\u0080)",
    R"(\u07FF)", R"(\u0800)", R"(\uD7ff)", R"(\uFFFF)",     R"(\ud800\udc00)", R"(\uDBFF\uDFFF)", "é世😀",
    "word",      " ",         "\x7F"};

constexpr std::string_view bad_spellings[] = {"\"",
                                              "\\",
                                              "\n",
                                              {"\0", 1},
                                              "\x1F",
                                              R"(\x41)",
                                              R"(\u12)",
                                              R"(\u+123)",
                                              R"(\u00g0)",
                                              R"(\ud800)",
                                              R"(\udc00)",
                                              R"(\ud800\u0041)",
                                              R"(\ud800\ud800)"};

TEST(LongStrings, UnescapesKnownAnswers) {
    EXPECT_EQ(text::unescaped(R"(a\"\\\/\n\u00e9\u20AC\ud83d\ude00 and so on)"), "a\"\\/\né€😀 and so on");
    EXPECT_EQ(text::unescaped(R"(lone \ud83d)"), std::nullopt);
    EXPECT_EQ(text::string_length(R"(some \" and \\\" and \\","next")"), 23U);
    EXPECT_EQ(text::string_length("never closed, however long"), 26U);
}

TEST(LongStrings, AgreeOnEachSpellingAtEveryPlaceInAWord) {
    std::vector<std::string_view> samples{std::begin(good_spellings), std::end(good_spellings)};
    samples.insert(samples.end(), std::begin(bad_spellings), std::end(bad_spellings));
    samples.insert(samples.end(), std::begin(invalid_sequences), std::end(invalid_sequences));
    for (const std::string_view sample : samples) {
        for (std::size_t offset = 0; offset < 8; ++offset) {
            for (const std::size_t rest : {0, 1, 7, 8, 20}) {
                const std::string spelling = std::string{sample} + std::string(rest, 'y');
                ASSERT_TRUE(parses_as_the_library_does(with_long_string(spelling, 512 + offset))) << spelling;
            }
        }
    }
}

TEST(LongStrings, AgreeOnRandomSpellings) {
    dice random{3};
    for (int round = 0; round < 300; ++round) {
        std::string spelling = random.joined(good_spellings, random.below(40));
        ASSERT_TRUE(text::unescaped(spelling)) << spelling;
        ASSERT_EQ(text::string_length(spelling + "\",\"more\":\"text\""), spelling.size()) << spelling;
        ASSERT_TRUE(parses_as_the_library_does(with_long_string(spelling))) << spelling;
        spelling.insert(random.below(spelling.size() + 1), random.pick(bad_spellings));
        ASSERT_TRUE(parses_as_the_library_does(with_long_string(spelling))) << spelling;
    }
}

TEST(LongStrings, AgreeWhereverTheyStand) {
    for (std::string document :
         {R"({"a":@,"b":@,"c":"0"})", R"({"a":@,"a":"last"})", R"({"a":"first","a":@})", R"({@:@})",
          R"({"a":[@],"b":{"c":@},@:1})", R"([@,@])", R"([1:@])", "\xEF\xBB\xBF{\r\n\"a\" : @\r\n}",
          R"({"a":@)", R"({"a":@ @})", R"({"a":@}x)"}) {
        for (std::size_t at = 0; (at = document.find('@')) != std::string::npos;)
            document.replace(at, 1, '"' + std::string(600 + at, 'x') + "\\n\"");
        EXPECT_TRUE(parses_as_the_library_does(document)) << document;
    }
}

TEST(LongStrings, AnErrorAfterOneHasItsTruePosition) {
    EXPECT_TRUE(is_refused([] { api::parse_json(with_long_string("") + "x", "it"); }, "column 521"));
    EXPECT_TRUE(is_refused([] { api::parse_json(with_long_string("") + '\0', "it"); }, "NUL"));
}

}  // namespace
}  // namespace sbx::test

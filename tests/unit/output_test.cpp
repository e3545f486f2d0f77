#include "sbx/text/utf8.hpp"

#include "support/output.hpp"
#include "support/random.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

using process::output_budget;
using process::output_cap;
using process::output_log;
using process::source;

std::uint64_t kept_in(const output_log& log) {
    const auto first = log.read(0);
    return log.end() - (first && first->from == source::gap ? first->size : 0);
}

void fill(output_log& log, std::size_t bytes) {
    const std::string block(16 << 10, 'x');
    for (; bytes >= block.size(); bytes -= block.size()) log.append(source::out, block);
}

TEST(OutputFilter, NoSplitOfThePipeChangesTheText) {
    dice random{10};
    for (int round = 0; round < 40; ++round) {
        std::string bytes;
        for (int i = 0; i < 6; ++i)
            bytes += random.joined(valid_characters, random.below(8)) + random.joined(invalid_sequences, 1);
        const std::string expected = reference_escaped(bytes);
        for (std::size_t split = 0; split <= bytes.size(); ++split) {
            const std::string_view whole = bytes;
            const hearing heard = hear(std::array{whole.substr(0, split), whole.substr(split)}, {});
            ASSERT_EQ(heard.json, expected) << split;
            ASSERT_EQ(heard.before_gap, bytes) << split;
        }
        for (const std::size_t longest : {1, 2, 5})
            ASSERT_EQ(hear(random.cut(bytes, longest), {}).json, expected);
    }
}

TEST(OutputFilter, HoldsBackOnlyAnUnfinishedCharacterAndOnlyInText) {
    for (const bool is_text : {true, false}) {
        output_log log{nullptr};
        log.set_lead(0);
        process::output_filter{source::err, {.is_text = is_text}}.feed("name? \xE2\x82", log);
        EXPECT_EQ(log.read(0).value().bytes, is_text ? "name? " : "name? \xE2\x82");
        EXPECT_EQ(log.read(0).value().from, source::err);
    }
}

TEST(OutputFilter, ACapOnBytesKeepsExactlyTheHeadAndTheTail) {
    dice random{11};
    for (int round = 0; round < 1000; ++round) {
        const output_cap cap{random.below(12), random.below(12)};
        const std::string bytes = random.bytes(random.below(60));
        const hearing heard = hear(random.cut(bytes, 1 + random.below(30)), {false, cap});
        const bool fits = bytes.size() <= cap.head + cap.tail;
        ASSERT_EQ(heard.truncated, !fits);
        ASSERT_EQ(heard.before_gap, fits ? bytes : bytes.substr(0, cap.head));
        ASSERT_EQ(heard.gap, fits ? 0 : bytes.size() - cap.head - cap.tail);
        ASSERT_EQ(heard.after_gap, fits ? "" : bytes.substr(bytes.size() - cap.tail));
    }
}

TEST(OutputFilter, ACapOnTextKeepsTheWholeCharactersThatFit) {
    dice random{12};
    for (int round = 0; round < 1000; ++round) {
        const output_cap cap{random.below(12), random.below(12)};
        const std::string bytes = random.joined(valid_characters, random.below(20));
        std::string head = bytes;
        std::string tail;
        if (bytes.size() > cap.head + cap.tail) {
            for (head.resize(cap.head); !text::is_utf8(head);) head.pop_back();
            for (tail = bytes.substr(bytes.size() - cap.tail); !text::is_utf8(tail);) tail.erase(0, 1);
        }
        const hearing heard = hear(random.cut(bytes, 1 + random.below(30)), {true, cap});
        ASSERT_EQ(heard.before_gap, head);
        ASSERT_EQ(heard.after_gap, tail);
        ASSERT_EQ(heard.gap, bytes.size() - head.size() - tail.size());
        ASSERT_EQ(heard.json, escaped(head + tail));
    }
}

TEST(OutputFilter, ALongTailIsNotCutInsideACharacter) {
    std::string bytes;
    while (bytes.size() < 140'000) bytes += "€";
    const hearing heard = hear(std::array<std::string_view, 1>{bytes}, {true, output_cap{0, 1 << 20}});
    EXPECT_TRUE(heard.json == bytes);
}

// Every byte that was ever appended, and the stream that each came from.
struct log_model {
    std::string bytes;
    std::string sources;

    bool explains(const process::piece& part, std::uint64_t cursor) const {
        const std::string_view from = std::string_view{sources}.substr(cursor, part.size);
        return part.size > 0 && part.end == cursor + part.size &&
               from == std::string(part.size, static_cast<char>(part.from)) &&
               (part.from == source::gap || part.bytes == bytes.substr(cursor, part.size));
    }
};

TEST(OutputLog, TheLeadLosesNothingAndAFollowerIsToldWhatItMissed) {
    dice random{13};
    const std::string noise = random.bytes(10'000);
    output_budget tight{50'000};
    for (output_budget* budget : {static_cast<output_budget*>(nullptr), &tight}) {
        output_log log{budget};
        log_model model;
        std::uint64_t lead = 0;
        log.set_lead(lead);
        for (int round = 0; round < 1500; ++round) {
            const std::string bytes =
                noise.substr(random.below(99), random.below(round % 8 == 0 ? 9000 : 90));
            const auto from = random.below(20) == 0 ? source::gap : static_cast<source>(random.below(2));
            from == source::gap ? log.append_gap(bytes.size()) : log.append(from, bytes);
            model.bytes += bytes;
            model.sources.append(bytes.size(), static_cast<char>(from));
            ASSERT_EQ(log.end(), model.bytes.size());

            for (std::size_t reads = random.below(3); reads > 0 && lead < log.end(); --reads) {
                const process::piece part = log.read(lead).value();
                ASSERT_TRUE(model.explains(part, lead)) << round;
                log.set_lead(lead = part.end);
            }
            ASSERT_EQ(log.backlog(), log.end() - lead);

            const std::uint64_t cursor =
                log.end() - random.below(std::min<std::size_t>(log.end() + 1, 60'000));
            const auto part = log.read(cursor);
            ASSERT_EQ(part.has_value(), cursor < log.end());
            const bool missed = part && part->from == source::gap && part->end <= lead;
            ASSERT_TRUE(!part || missed || model.explains(*part, cursor)) << round;
        }
    }
    EXPECT_EQ(tight.used(), 0U);
}

TEST(OutputLog, KeepsTheLastMebibyteOnlyWithABudget) {
    output_budget roomy{64 << 20};
    output_log kept{&roomy};
    output_log plain{nullptr};
    fill(kept, 3 << 20);
    fill(plain, 3 << 20);
    EXPECT_GE(kept_in(kept), output_log::kept_bytes);
    EXPECT_LT(kept_in(kept), output_log::kept_bytes + (16 << 10));  // Output is dropped a piece at a time.
    EXPECT_GE(roomy.used(), output_log::kept_bytes);
    EXPECT_EQ(kept_in(plain), 0U);
}

TEST(OutputBudget, TheLargestLogsPayAndTheLimitHolds) {
    output_budget budget{1 << 20};
    output_log quiet{&budget};
    quiet.append(source::out, "short");
    std::array loud{output_log{&budget}, output_log{&budget}, output_log{&budget}};
    for (std::size_t round = 0; round < 200; ++round) {
        fill(loud[round % loud.size()], 16 << 10);
        ASSERT_LE(budget.used(), budget.limit());
    }
    EXPECT_EQ(quiet.read(0).value().bytes, "short");
    for (const output_log& log : loud) EXPECT_GT(kept_in(log), budget.limit() / 8);
}

TEST(OutputBudget, ASlowLeadCostsOtherCommandsNothing) {
    output_budget budget{1 << 20};
    output_log quiet{&budget};
    quiet.append(source::out, "short");
    output_log awaited{&budget};
    awaited.set_lead(0);
    fill(awaited, 2 << 20);
    EXPECT_EQ(kept_in(awaited), 2U << 20);
    EXPECT_EQ(quiet.read(0).value().bytes, "short");
    awaited.set_lead(std::nullopt);
    EXPECT_EQ(quiet.read(0).value().bytes, "short");
}

}  // namespace
}  // namespace sbx::test

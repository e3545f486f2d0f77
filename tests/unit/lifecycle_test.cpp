#include "sbx/process/lifecycle.hpp"

#include <gtest/gtest.h>

#include <sys/wait.h>

#include <csignal>

namespace sbx::test {
namespace {

using process::exit_reason;
using process::lifecycle;
using process::phase;

constexpr io::deadline start{1h};
constexpr int exit_zero = 0;

lifecycle running(std::optional<io::clock::duration> timeout, io::clock::duration grace = 0s) {
    lifecycle life{start, timeout, grace};
    life.start();
    return life;
}

TEST(Lifecycle, TimesOutOnlyAfterTheWholeTimeoutAndThenGivesItsGrace) {
    lifecycle life = running(10s, 3s);
    life.check_timeout(start + 10s - 1ns);
    EXPECT_EQ(life.current(), phase::running);
    life.check_timeout(start + 10s);
    EXPECT_EQ(life.current(), phase::terminating);
    EXPECT_EQ(life.kill_at(), start + 13s);
    life.exit(exit_zero, start + 11s);  // It has handled SIGTERM.
    EXPECT_EQ(life.end_reason(), exit_reason::timeout);
    EXPECT_EQ(life.duration(), 11s);
}

TEST(Lifecycle, AnExitThatBeatsTheKillKeepsItsOwnReason) {
    for (const int status : {exit_zero, SIGKILL}) {
        lifecycle life = running(1s);
        life.check_timeout(start + 1s);
        life.exit(status, start + 1s);
        EXPECT_EQ(life.end_reason(), status == SIGKILL ? std::optional{exit_reason::timeout} : std::nullopt);
    }
}

TEST(Lifecycle, TheFirstReasonStandsAndMemoryCutsTheGraceShort) {
    lifecycle life = running(std::nullopt, 30s);
    life.stop(exit_reason::killed, start + 1s);
    life.stop(exit_reason::killed, start + 2s);
    EXPECT_EQ(life.kill_at(), start + 31s);
    life.stop(exit_reason::out_of_memory, start + 3s);
    EXPECT_EQ(life.kill_at(), start + 3s);
    EXPECT_EQ(life.end_reason(), exit_reason::killed);
}

TEST(Lifecycle, AStopBeforeTheStartTakesEffectAtTheStart) {
    lifecycle life{start, std::nullopt, 0s};
    life.stop(exit_reason::killed, start);
    EXPECT_EQ(life.current(), phase::starting);
    lifecycle never_started = life;
    never_started.end();
    EXPECT_EQ(never_started.current(), phase::failed);
    life.start();
    EXPECT_EQ(life.current(), phase::terminating);
}

TEST(Lifecycle, AStopAfterTheExitChangesNoResult) {
    lifecycle life = running(std::nullopt);
    life.exit(exit_zero, start + 1s);
    life.stop(exit_reason::killed, start + 2s);
    EXPECT_EQ(life.current(), phase::draining);
    EXPECT_EQ(life.end_reason(), std::nullopt);
    life.end();
    EXPECT_EQ(life.current(), phase::ended);
}

TEST(Lifecycle, LingersAQuarterOfASecondBesidesTheTimeThatTheClientTakes) {
    lifecycle life = running(std::nullopt);
    life.exit(exit_zero, start);
    EXPECT_TRUE(life.linger(start + 1min, {.waits_for_client = true}));
    EXPECT_TRUE(life.linger(start + 1min + 249ms, {}));
    EXPECT_FALSE(life.linger(start + 1min + 250ms, {}));
    EXPECT_FALSE(life.has_cut_output());
}

TEST(Lifecycle, AnEndlessWriterOrTheTimeoutEndsTheLingerAndSaysSo) {
    lifecycle endless = running(std::nullopt);
    endless.exit(exit_zero, start);
    EXPECT_FALSE(endless.linger(start + 1s, {16 << 20, true}));
    EXPECT_TRUE(endless.has_cut_output());

    lifecycle late = running(5s);
    late.exit(exit_zero, start);
    EXPECT_TRUE(late.linger(start + 5s, {0, true}));
    EXPECT_FALSE(late.linger(start + 6s, {0, true}));
    EXPECT_TRUE(late.has_cut_output());
}

}  // namespace
}  // namespace sbx::test

#include "sbx/process/table.hpp"
#include "sbx/text/strings.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

using process::label;

class Table : public testing::Test {
protected:
    // The commands are never started, so they need no keeper.
    std::shared_ptr<const process::entry> add(label name) {
        auto run = std::make_shared<process::command>(nullptr, process::run_options{});
        // Asking for kept output would need a supervisor, and that starts a helper process.
        if (name.background || !name.id.empty()) {
            const_cast<std::shared_ptr<process::capture>&>(run->output()) =
                std::make_shared<process::capture>(process::output_format{}, &budget);
        }
        return table.add(std::move(name), std::move(run));
    }

    void finish(int count, const label& name) {
        while (count-- > 0) table.note_finished(*add(name));
    }

    process::output_budget budget{1 << 20};
    process::table table;
};

TEST_F(Table, NumbersUnnamedCommandsAndListsAllInStartOrder) {
    std::vector<std::string> expected{add({.id = "z"})->name.id};
    for (int i = 0; i < 12; ++i) {
        add({});
        expected.push_back(fmt::format("p-{}", i));
    }
    expected.push_back(add({.id = "a"})->name.id);
    std::vector<std::string> listed;
    for (const auto& item : table.all()) listed.push_back(item->name.id);
    EXPECT_EQ(listed, expected);
    EXPECT_EQ(table.find("p-12"), nullptr);
}

TEST_F(Table, KeepsWhatRunsAndTheLast256ToFinish) {
    const auto running = add({.background = true});
    const auto last_to_finish = add({.background = true});
    finish(256, {.background = true});
    EXPECT_NE(table.find("p-2"), nullptr);
    table.note_finished(*last_to_finish);
    EXPECT_EQ(table.find("p-2"), nullptr);
    EXPECT_EQ(table.find("p-0"), running);
    EXPECT_EQ(table.find("p-1"), last_to_finish);
    EXPECT_EQ(table.all().size(), 257U);
}

TEST_F(Table, ForegroundCommandsPushOutOnlyTheirOwnKind) {
    finish(1, {.background = true});
    finish(300, {});
    EXPECT_NE(table.find("p-0"), nullptr);
    EXPECT_EQ(table.find("p-1"), nullptr);
}

TEST_F(Table, LongCommandsLeaveEarlyButTheNewestStays) {
    finish(2, {.cmd_json = std::string(17 << 20, 'x')});
    EXPECT_EQ(table.find("p-0"), nullptr);
    EXPECT_NE(table.find("p-1"), nullptr);
}

TEST_F(Table, RemembersAnIdThatAgedOutButNotOneThatWasDeleted) {
    finish(1, {.id = "old", .fingerprint = "f"});
    finish(1, {.id = "deleted", .fingerprint = "f"});
    table.forget(*table.find("deleted"));
    EXPECT_FALSE(table.has_aged_out("old"));
    finish(300, {.background = true});
    EXPECT_TRUE(table.has_aged_out("old"));
    EXPECT_FALSE(table.has_aged_out("deleted"));
    EXPECT_FALSE(table.has_aged_out("p-0"));
}

TEST_F(Table, AForgottenEntryCannotDisturbItsSuccessor) {
    const auto first = add({.id = "job"});
    table.forget(*first);
    const auto second = add({.id = "job"});
    table.note_finished(*first);
    table.forget(*first);
    finish(300, {.background = true});
    EXPECT_EQ(table.find("job"), second);
}

}  // namespace
}  // namespace sbx::test

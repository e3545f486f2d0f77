#pragma once

#include "sbx/process/command.hpp"

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace sbx::process {

// What a client called a command.
struct label {
    std::string id;  // Empty: the table gives it one.
    std::string cmd_json;
    std::optional<std::string> tag;
    bool background = false;
    std::string fingerprint;  // Of the request, when the client chose the id.
};

struct entry {
    label name;
    std::shared_ptr<command> run;
    std::uint64_t sequence = 0;
    std::chrono::system_clock::time_point started_at;
};

// One sandbox's commands: all that run, and the last that finished.
class table {
public:
    std::shared_ptr<const entry> add(label name, std::shared_ptr<command> run);
    std::shared_ptr<const entry> find(std::string_view id) const;

    // Whether a command of this id ran, and its entry has since made room for newer ones.
    bool has_aged_out(std::string_view id) const;

    // In start order.
    std::vector<std::shared_ptr<const entry>> all() const;

    void note_finished(const entry& finished);
    void forget(const entry& unwanted);
    void forget_aged_out(std::string_view id);

private:
    // Plain foreground commands have a history of their own, so they never push out the others.
    struct history {
        std::list<const entry*> entries;
        std::size_t bytes = 0;
    };

    history& history_of(const entry& item) {
        return item.run->output()->log().keeps_output() ? kept_ : plain_;
    }
    bool holds(const entry& item) const { return find(item.name.id).get() == &item; }
    void age_out(const entry& oldest);

    std::map<std::string, std::shared_ptr<const entry>, std::less<>> entries_;
    history kept_;
    history plain_;
    std::set<std::string, std::less<>> aged_out_;
    std::list<std::string_view> aged_out_order_;
    std::uint64_t added_ = 0;
    std::uint64_t numbered_ = 0;
};

}  // namespace sbx::process

#include "sbx/process/table.hpp"

#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::process {
namespace {

constexpr std::size_t finished_entries = 256;
constexpr std::size_t finished_bytes = 16 << 20;  // Of command text. Beyond this: the oldest entries go.
constexpr std::size_t remembered_ids = 10'000;

std::size_t size_of(const entry& item) {
    return item.name.cmd_json.size() + (item.name.tag ? item.name.tag->size() : 0);
}

}  // namespace

std::shared_ptr<const entry> table::add(label name, std::shared_ptr<command> run) {
    if (name.id.empty()) name.id = fmt::format("p-{}", numbered_++);
    auto added = std::make_shared<const entry>(std::move(name), std::move(run), added_++,
                                               std::chrono::system_clock::now());
    return entries_[added->name.id] = added;
}

std::shared_ptr<const entry> table::find(std::string_view id) const {
    const auto found = entries_.find(id);
    return found == entries_.end() ? nullptr : found->second;
}

bool table::has_aged_out(std::string_view id) const {
    return aged_out_.contains(id);
}

std::vector<std::shared_ptr<const entry>> table::all() const {
    std::vector<std::shared_ptr<const entry>> items;
    for (const auto& [id, item] : entries_) items.push_back(item);
    std::ranges::sort(items, {}, &entry::sequence);
    return items;
}

void table::note_finished(const entry& finished) {
    if (!holds(finished)) return;
    history& past = history_of(finished);
    past.entries.push_back(&finished);
    past.bytes += size_of(finished);
    while (past.entries.size() > finished_entries || (past.bytes > finished_bytes && past.entries.size() > 1))
        age_out(*past.entries.front());
}

void table::age_out(const entry& oldest) {
    if (!oldest.name.fingerprint.empty())
        aged_out_order_.emplace_back(*aged_out_.insert(oldest.name.id).first);
    if (aged_out_order_.size() > remembered_ids) forget_aged_out(aged_out_order_.front());
    forget(oldest);
}

void table::forget_aged_out(std::string_view id) {
    const auto found = aged_out_.find(id);
    if (found == aged_out_.end()) return;
    aged_out_order_.erase(std::ranges::find(aged_out_order_, id));
    aged_out_.erase(found);
}

void table::forget(const entry& unwanted) {
    if (!holds(unwanted)) return;
    history& past = history_of(unwanted);
    if (const auto listed = std::ranges::find(past.entries, &unwanted); listed != past.entries.end()) {
        past.entries.erase(listed);
        past.bytes -= size_of(unwanted);
    }
    entries_.erase(entries_.find(unwanted.name.id));
}

}  // namespace sbx::process

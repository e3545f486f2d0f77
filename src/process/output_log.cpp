#include "sbx/process/output_log.hpp"

#include "sbx/text/utf8.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace sbx::process {
namespace {

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

}  // namespace

void output_budget::enforce() {
    if (used() <= limit_) return;
    // Somewhat more than needed, so that this walk is rare.
    const std::size_t target = limit_ - (limit_ / 8);
    for (std::size_t level = output_log::kept_bytes; used() > target && level > 0; level = level * 3 / 4) {
        for (auto log = logs_.begin(); log != logs_.end() && used() > target; ++log) (*log)->trim(level);
    }
}

output_log::~output_log() {
    if (budget_ == nullptr) return;
    budget_->used_ -= billed_;
    budget_->logs_.erase(this);
}

void output_log::charge(const segment& part, int sign) noexcept {
    const std::size_t with_overhead = (part.bytes.capacity() * 9 / 8) + (2 * sizeof part);
    held_bytes_ += sign * part.bytes.size();
    cost_ += sign * with_overhead;
}

void output_log::bill() noexcept {
    if (budget_ == nullptr) return;
    // Beyond what it would keep anyway, a log holds only what its lead has yet to take. That cannot
    // be trimmed, and must not push out other commands' output.
    const std::size_t due =
        backlog() == 0 ? cost_ : std::min(cost_ - std::min<std::size_t>(backlog(), held_bytes_), kept_bytes);
    budget_->used_ += due - std::exchange(billed_, due);
}

void output_log::push(segment part) {
    if (budget_ != nullptr && end_ == 0) budget_->logs_.insert(this);
    charge(segments_.emplace_back(std::move(part)), +1);
    end_ = segments_.back().end;
}

void output_log::append(source from, std::string_view bytes) {
    while (!bytes.empty()) bytes.remove_prefix(append_some(from, bytes));
    trim(unlimited);
    if (budget_ != nullptr) budget_->enforce();
}

std::size_t output_log::append_some(source from, std::string_view bytes) {
    // Kept output lies in blocks of one size, or the heap would hold far more than the budget counts.
    constexpr std::size_t block_bytes = (12 << 10) - 16;
    const auto fitting = [&](std::size_t room) {
        return bytes.size() <= room ? bytes : text::whole_characters(bytes.substr(0, room));
    };
    segment* const last = first_ < segments_.size() ? &segments_.back() : nullptr;
    const bool joins = last != nullptr && last->from == from &&
                       last->bytes.size() + (keeps_output() ? 4 : bytes.size()) <= block_bytes;
    if (!joins) {
        bytes = keeps_output() ? fitting(block_bytes) : bytes;
        push({from, end_ + bytes.size(), std::string{bytes}});
        return bytes.size();
    }
    bytes = fitting(block_bytes - last->bytes.size());
    charge(*last, -1);
    if (last->bytes.size() + bytes.size() > block_bytes / 4) last->bytes.reserve(block_bytes);
    last->bytes += bytes;
    last->end = end_ += bytes.size();
    charge(*last, +1);
    return bytes.size();
}

void output_log::append_gap(std::uint64_t size) {
    if (size > 0) push({source::gap, end_ + size, {}});
}

std::optional<piece> output_log::read(std::uint64_t cursor) const {
    if (cursor >= end_) return std::nullopt;
    if (cursor < start_) return piece{source::gap, {}, start_ - cursor, start_};
    const segment& part = *std::ranges::upper_bound(segments_, cursor, {}, &segment::end);
    const std::uint64_t size = part.end - cursor;
    if (part.from == source::gap) return piece{source::gap, {}, size, part.end};
    return piece{part.from, std::string_view{part.bytes}.substr(part.bytes.size() - size), size, part.end};
}

void output_log::set_lead(std::optional<std::uint64_t> cursor) {
    lead_ = cursor;
    trim(unlimited);
}

void output_log::trim(std::size_t max_cost) {
    for (; first_ < segments_.size(); ++first_) {
        segment& oldest = segments_[first_];
        const bool wanted =
            keeps_output() && held_bytes_ - oldest.bytes.size() < kept_bytes && cost_ <= max_cost;
        if (wanted || oldest.end > lead_.value_or(end_)) break;
        charge(oldest, -1);
        start_ = oldest.end;
        std::string{}.swap(oldest.bytes);
    }
    bill();
    if (2 * first_ > segments_.size()) {
        segments_.erase(segments_.begin(),
                        segments_.begin() + static_cast<std::ptrdiff_t>(std::exchange(first_, 0)));
        if (segments_.capacity() > 4 * (segments_.size() + 1)) segments_.shrink_to_fit();
    }
}

}  // namespace sbx::process

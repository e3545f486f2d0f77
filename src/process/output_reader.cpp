#include "sbx/process/output_reader.hpp"

#include "sbx/sys/failure.hpp"

namespace sbx::process {
namespace {

constexpr auto patience_with_lead = 5s;

}  // namespace

output_reader output_reader::lead(std::shared_ptr<command> run) {
    output_reader made{std::move(run), 0};
    made.number_ = made.run_->output()->appoint_lead(0);
    return made;
}

output_reader output_reader::follower(std::shared_ptr<command> run, std::uint64_t cursor) {
    return {std::move(run), cursor};
}

output_reader output_reader::successor(std::shared_ptr<command> run) {
    output_reader made{std::move(run), 0};
    made.may_take_over_ = true;
    return made;
}

output_reader::~output_reader() {
    if (!run_ || !leads()) return;
    if (!is_at_exit() && !run_->output()->log().keeps_output()) run_->abandon();
    run_->output()->move_lead(std::nullopt);
}

std::optional<piece> output_reader::next() {
    if (run_->output()->has_lost_output())
        sys::fail(sys::cause::exhausted, "the server ran out of memory for the output");
    if (leads()) run_->output()->move_lead(cursor_);  // Releases the previous piece.
    const std::optional<piece> found = run_->output()->log().read(cursor_);
    if (found) cursor_ = found->end;
    return found;
}

task<std::optional<piece>> output_reader::read() {
    for (;;) {
        if (const auto part = next(); part || is_at_exit()) co_return part;
        co_await wait(io::never);
    }
}

task<whole_output> output_reader::read_all(io::reservation& memory) {
    whole_output all;
    const auto size = [&] { return all.standard_output.size() + all.standard_error.size(); };
    while (const auto part = co_await read()) {
        all.has_gap = all.has_gap || part->from == source::gap;
        std::string& kept = part->from == source::err ? all.standard_error : all.standard_output;
        // Each move to a larger buffer faults all its pages in again, while room that is not used costs
        // nothing.
        if (const std::size_t needed = kept.size() + part->bytes.size();
            needed > std::max<std::size_t>(kept.capacity(), 64 << 10))
            kept.reserve(16 * needed);
        kept += part->bytes;
        // Twice, because the end of capped output waits elsewhere, and can be as long as its beginning.
        while (!run_->record() && !co_await memory.try_to_grow(2 * size(), io::after(100ms))) continue;
    }
    memory.resize(size());
    co_return all;
}

task<bool> output_reader::wait(io::deadline until) {
    if (leads()) run_->output()->move_lead(cursor_);
    return may_take_over_ ? wait_or_take_over(until) : run_->output()->grew.wait(until);
}

task<bool> output_reader::wait_or_take_over(io::deadline until) {
    capture& output = *run_->output();
    const io::deadline stalled_at = io::after(patience_with_lead);
    if (co_await output.grew.wait(std::min(until, stalled_at))) co_return true;
    if (until <= stalled_at) co_return false;
    if (output.waits_for_lead()) {
        number_ = output.appoint_lead(cursor_);
        may_take_over_ = false;  // Or two slow clients would take it from each other.
    }
    co_return true;
}

}  // namespace sbx::process

#include "sbx/process/output_reader.hpp"

#include "sbx/sys/failure.hpp"

namespace sbx::process {

output_reader::output_reader(std::shared_ptr<command> run, std::uint64_t cursor, bool leads)
    : run_{std::move(run)}, cursor_{cursor}, leads_{leads} {
    if (leads_) run_->output()->move_lead(cursor_);
}

output_reader output_reader::lead(std::shared_ptr<command> run) {
    return {std::move(run), 0, true};
}

output_reader output_reader::follower(std::shared_ptr<command> run, std::uint64_t cursor) {
    return {std::move(run), cursor, false};
}

output_reader::~output_reader() {
    if (run_ && leads_) run_->output()->move_lead(std::nullopt);
}

std::optional<piece> output_reader::next() {
    if (run_->output()->has_lost_output())
        sys::fail(sys::cause::exhausted, "the server ran out of memory for the output");
    if (leads_) run_->output()->move_lead(cursor_);  // Releases the previous piece.
    const std::optional<piece> found = run_->output()->log().read(cursor_);
    if (found) cursor_ = found->end;
    return found;
}

task<bool> output_reader::wait(io::deadline until) {
    if (leads_) run_->output()->move_lead(cursor_);
    return run_->output()->grew.wait(until);
}

}  // namespace sbx::process

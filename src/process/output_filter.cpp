#include "sbx/process/output_filter.hpp"

#include "sbx/text/utf8.hpp"

#include <algorithm>
#include <utility>

namespace sbx::process {

void output_filter::feed(std::string_view bytes, output_log& log) {
    total_ += bytes.size();
    if (!format_.is_text) return pass(bytes, log);
    const std::string joined = unfinished_.empty() ? std::string{} : unfinished_ + std::string{bytes};
    if (!joined.empty()) bytes = joined;
    const std::string_view whole = text::whole_characters(bytes);
    pass(whole, log);
    unfinished_ = bytes.substr(whole.size());
}

void output_filter::pass(std::string_view bytes, output_log& log) {
    if (!format_.cap) return log.append(from_, bytes);
    if (!head_is_full_) {
        std::string_view head = bytes.substr(0, format_.cap->head - passed_);
        head_is_full_ = head.size() < bytes.size();
        if (head_is_full_ && format_.is_text) head = text::whole_characters(head);
        log.append(from_, head);
        passed_ += head.size();
        bytes.remove_prefix(head.size());
    }
    // What the head could not use goes to the tail, so that output of exactly the cap is whole.
    const std::uint64_t room = format_.cap->head + format_.cap->tail - passed_;
    tail_ += bytes.substr(bytes.size() - std::min<std::uint64_t>(bytes.size(), room));
    if (tail_.size() / 2 > room) tail_.erase(0, tail_.size() - room);
}

void output_filter::finish(output_log& log) {
    pass(std::exchange(unfinished_, {}), log);
    if (!format_.cap) return;
    const std::string held = std::exchange(tail_, {});
    std::string_view tail = held;
    if (is_truncated()) {
        tail.remove_prefix(tail.size() - std::min<std::uint64_t>(tail.size(), format_.cap->tail));
        if (format_.is_text) tail = text::from_character_start(tail);
        log.append_gap(total_ - passed_ - tail.size());
    }
    constexpr std::size_t segment_bytes = 64 << 10;
    while (!tail.empty()) {
        const std::string_view part =
            tail.size() > segment_bytes ? text::whole_characters(tail.substr(0, segment_bytes)) : tail;
        log.append(from_, part);
        tail.remove_prefix(part.size());
    }
}

}  // namespace sbx::process

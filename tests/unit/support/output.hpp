#pragma once

#include "sbx/process/output_filter.hpp"
#include "sbx/process/output_log.hpp"

#include "escaping.hpp"

#include <span>

namespace sbx::test {

// What a client hears of one stream, if it takes each piece as soon as it is there.
struct hearing {
    std::string before_gap;
    std::uint64_t gap = 0;
    std::string after_gap;
    std::string json;  // Each piece escaped on its own, as the events are.
    bool truncated = false;
};

inline hearing hear(std::span<const std::string_view> reads, process::output_format format) {
    process::output_log log{nullptr};
    process::output_filter filter{process::source::out, format};
    hearing heard;
    std::uint64_t cursor = 0;
    const auto catch_up = [&] {
        for (; const auto part = log.read(cursor); log.set_lead(cursor = part->end)) {
            if (part->from == process::source::gap) heard.gap += part->size;
            (heard.gap == 0 ? heard.before_gap : heard.after_gap) += part->bytes;
            heard.json += escaped(part->bytes);
        }
    };
    log.set_lead(0);
    for (const std::string_view bytes : reads) {
        filter.feed(bytes, log);
        catch_up();
    }
    filter.finish(log);
    catch_up();
    heard.truncated = filter.is_truncated();
    return heard;
}

}  // namespace sbx::test

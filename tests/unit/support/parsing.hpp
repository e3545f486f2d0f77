#pragma once

#include "sbx/http/parser.hpp"

#include <string>
#include <string_view>

namespace sbx::test {

struct parsed_message {
    http::head head;
    std::string chunks;  // Decoded.
    std::string rest;    // What the parser did not use.
    bool complete = false;
};

// Feeds a head, and a chunked body if it has one, the way a connection does: `step` bytes at a time.
inline parsed_message parse_in_steps(std::string_view bytes, std::size_t step,
                                     http::message kind = http::message::request) {
    parsed_message got;
    const auto parser = http::parser::make(kind, got.head);
    while (!bytes.empty() && !got.complete) {
        got.rest += bytes.substr(0, step);
        bytes.remove_prefix(std::min(step, bytes.size()));
        if (!parser->has_head()) got.rest.erase(0, parser->put_head(got.rest));
        if (!parser->has_head()) continue;
        const bool chunked = got.head.body == http::framing::chunked;
        if (chunked) got.rest.erase(0, parser->put_chunks(got.rest, got.chunks));
        got.complete = !chunked || parser->has_last_chunk();
    }
    got.rest += bytes;
    return got;
}

}  // namespace sbx::test

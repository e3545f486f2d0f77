// A request must mean the same whether it arrives at once or in pieces, and have one framing.

#include "sbx/http/target.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include "../unit/support/parsing.hpp"
#include "support/target.hpp"

namespace sbx::test {
namespace {

std::string summary(const parsed_message& got) {
    const http::head& head = got.head;
    std::string text =
        fmt::format("{} {} {}{}", head.method, head.target, head.length, head.keep_alive ? "k" : "");
    for (const http::field& one : head.fields) text += fmt::format("\n{}:{}", one.name, one.value);
    return fmt::format("{}\n\n{} {}{}", text, got.chunks.size(), got.chunks, got.rest);
}

void check_head(const http::head& head) {
    // The proxy writes these out again, so none may be able to start a line of its own.
    constexpr std::string_view line_ends{"\r\n\0", 3};
    const auto is_word = [&](const std::string& text) {
        return !text.empty() && !text.contains(' ') && text.find_first_of(line_ends) == text.npos;
    };
    require(is_word(head.method) && is_word(head.target));
    int framings = 0;
    for (const auto& [name, value] : head.fields) {
        require(is_word(name) && !name.contains(':') && value.find_first_of(line_ends) == value.npos);
        if (text::equal_ignoring_case(name, "Content-Length")) {
            ++framings;
            require(head.body == http::framing::length &&
                    text::parse_integer<std::uint64_t>(value) == head.length);
        } else if (text::equal_ignoring_case(name, "Transfer-Encoding")) {
            ++framings;
            require(head.body == http::framing::chunked);
        }
    }
    require(framings == (head.find("Content-Length") || head.body == http::framing::chunked ? 1 : 0));
    require(head.body != http::framing::until_close);
}

void check_target(std::string_view whole) {
    const auto [origin, path, raw_query] = http::target::split(whole);
    require(!path.contains('?') && (raw_query.empty() || raw_query.starts_with('?')));
    const std::string joined = fmt::format("{}{}", path, raw_query);
    require(whole.starts_with('/') ? whole == joined : whole.ends_with(joined));

    if (http::captures found; http::matches("/v1/sandboxes/{sandbox}/{rest}", path, found)) {
        require(path == fmt::format("/v1/sandboxes/{}{}", found[0], found[1]));
        require(!found[0].empty() && !found[0].contains('/') && (found[1].empty() || found[1][0] == '/'));
    }

    const http::query query{raw_query};
    require(query.text("path").value_or("").size() <= raw_query.size());
    unless_refused([&] { return query.flag("recursive"); });
    require(unless_refused([&] { return query.count("offset").value_or(0); }) <= std::uint64_t{INT64_MAX});
    const double wait = unless_refused([&] { return query.seconds("wait", 60).value_or(0); }).value_or(0);
    require(wait >= 0 && wait <= 60);

    std::string encoded = "?v=";
    for (const char& byte : whole) encoded += fmt::format("%{}", text::to_hex({&byte, 1}));
    require(http::query{encoded}.text("v") == whole);
}

}  // namespace

void fuzz(std::string_view input) {
    const auto parse = [input](std::size_t step) {
        auto got = unless_refused([&] { return parse_in_steps(input, step); });
        return got && got->complete ? got : std::nullopt;
    };
    const auto at_once = parse(input.size());
    require(at_once.transform(summary) == parse(1 + (input.size() % 13)).transform(summary));
    if (!at_once) return;
    check_head(at_once->head);
    check_target(at_once->head.target);
}

}  // namespace sbx::test

#include "sbx/http/target.hpp"

#include "support/parsing.hpp"
#include "support/refusal.hpp"

#include <gtest/gtest.h>

namespace sbx::test {
namespace {

using http::framing;
using http::message;

http::head head_of(const std::string& bytes, message kind = message::request) {
    return parse_in_steps(bytes, bytes.size(), kind).head;
}

std::string post_with(const std::string& fields) {
    return "POST / HTTP/1.1\r\n" + fields + "\r\n\r\n";
}

TEST(HttpParser, ReadsAHeadInStepsOfAnySizeAndLeavesTheBody) {
    const std::string bytes = "PUT /a%20b?c=d HTTP/1.1\r\nX-Token:  t t \r\ncontent-length: 4\r\n\r\nbodyGET";
    for (std::size_t step = 1; step <= bytes.size(); ++step) {
        const parsed_message got = parse_in_steps(bytes, step);
        ASSERT_TRUE(got.complete) << step;
        EXPECT_EQ(got.head.method, "PUT");
        EXPECT_EQ(got.head.target, "/a%20b?c=d");
        EXPECT_EQ(got.head.fields.size(), 2U);
        EXPECT_EQ(got.head.find("x-TOKEN"), "t t");
        EXPECT_EQ(got.head.length, 4U);
        EXPECT_EQ(got.rest, "bodyGET");
    }
}

TEST(HttpParser, DecodesChunksInStepsOfAnySizeAndDropsTrailers) {
    const std::string bytes = post_with("Transfer-Encoding: Chunked") +
                              "3;x=y\r\nabc\r\nA\r\n0\r\n\r\n56789\r\n0\r\nX-Late: 1\r\n\r\nGET";
    for (std::size_t step = 1; step <= bytes.size(); ++step) {
        const parsed_message got = parse_in_steps(bytes, step);
        ASSERT_TRUE(got.complete) << step;
        EXPECT_EQ(got.chunks, "abc0\r\n\r\n56789");
        EXPECT_EQ(got.head.find("X-Late"), std::nullopt);
        EXPECT_EQ(got.rest, "GET");
    }
}

TEST(HttpParser, RefusesAmbiguousOrMalformedFraming) {
    for (const char* fields : {
             "Content-Length: 1\r\nContent-Length: 1",
             "Content-Length: 1, 1",
             "Content-Length: abc",
             "Content-Length: -1",
             "Content-Length: 18446744073709551616",
             "Content-Length : 1",
             "Content-Length: 1\r\nTransfer-Encoding: chunked",
             "Transfer-Encoding: chunked\r\nContent-Length: 1",
             "Transfer-Encoding: gzip, chunked",
             "Transfer-Encoding: identity",
             "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
             "Transfer-Encoding: chunked\r\n\r\nzz",
             "Transfer-Encoding: chunked\r\n\r\n1\r\nabcdef",
             "A: b\nContent-Length: 1",
         }) {
        EXPECT_TRUE(is_refused([&] { head_of(post_with(fields)); }, "malformed HTTP")) << fields;
    }
}

TEST(HttpParser, TakesAHeadOfExactlyTheLimit) {
    const std::string value(http::max_head_bytes - post_with("A: ").size(), 'x');
    for (const std::size_t step : {std::size_t{8 << 10}, 2 * http::max_head_bytes}) {
        EXPECT_TRUE(parse_in_steps(post_with("A: " + value), step).complete);
        EXPECT_TRUE(is_refused([&] { parse_in_steps(post_with("A: x" + value), step); }, "64 KiB",
                               sys::cause::head_too_large));
    }
}

TEST(HttpParser, KnowsWhenAConnectionStaysOpen) {
    EXPECT_TRUE(head_of("GET / HTTP/1.1\r\n\r\n").keep_alive);
    EXPECT_FALSE(head_of("GET / HTTP/1.1\r\nConnection: close\r\n\r\n").keep_alive);
    EXPECT_FALSE(head_of("GET / HTTP/1.0\r\n\r\n").keep_alive);
    EXPECT_TRUE(head_of("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").keep_alive);
    EXPECT_TRUE(head_of(post_with("Connection: keep-alive, Upgrade\r\nUpgrade: websocket")).upgrade);
    EXPECT_FALSE(head_of(post_with("Upgrade: websocket")).upgrade);
}

TEST(HttpParser, KnowsWhichResponsesHaveABody) {
    const std::string sized = " X\r\nContent-Length: 5\r\n\r\n";
    EXPECT_EQ(head_of("HTTP/1.1 200" + sized, message::response).length, 5U);
    EXPECT_EQ(head_of("HTTP/1.1 200" + sized, message::response_to_head).length, 0U);
    EXPECT_EQ(head_of("HTTP/1.1 304" + sized, message::response).length, 0U);
    EXPECT_EQ(head_of("HTTP/1.1 200 OK\r\n\r\n", message::response).body, framing::until_close);
    EXPECT_EQ(head_of("HTTP/1.1 204 None\r\n\r\n", message::response).body, framing::length);
}

TEST(HttpTarget, SplitsWithoutDecoding) {
    constexpr std::string_view cases[][3] = {{"/a%2Fb?q=%2B?x", "/a%2Fb", "?q=%2B?x"},
                                             {"/a?", "/a", "?"},
                                             {"/go/http://h/p", "/go/http://h/p", ""},
                                             {"http://h:1/a?b", "/a", "?b"},
                                             {"http://h?b=/c", "", "?b=/c"}};
    for (const auto& [whole, path, query] : cases) {
        EXPECT_EQ(http::target::split(whole).path, path);
        EXPECT_EQ(http::target::split(whole).query, query);
    }
}

TEST(HttpQuery, DecodesAfterSplittingAndTakesTheFirstOfAName) {
    const http::query query{"?p%61th=a%26b=c+d&path=second&&on=TRUE&empty=&n=9223372036854775807&wait=0.5"};
    EXPECT_EQ(query.required("path"), "a&b=c d");
    EXPECT_EQ(query.flag("on"), true);
    EXPECT_EQ(query.count("n"), std::uint64_t{INT64_MAX});
    EXPECT_EQ(query.seconds("wait", 1), 0.5);
    EXPECT_EQ(query.count("empty"), std::nullopt);
    EXPECT_EQ(query.text("absent"), std::nullopt);
    EXPECT_TRUE(is_refused([&] { query.required("empty"); }, "'empty' is required"));
}

TEST(HttpQuery, ABadValueNamesItsParameter) {
    for (const char* value : {"-1", "x", "9223372036854775808", "nan", "61.5"}) {
        const http::query query{std::string{"v="} + value};
        EXPECT_TRUE(is_refused([&] { query.flag("v"); }, "'v'")) << value;
        EXPECT_TRUE(is_refused([&] { query.count("v"); }, "'v'")) << value;
        EXPECT_TRUE(is_refused([&] { query.seconds("v", 60); }, "'v'")) << value;
    }
}

TEST(HttpPattern, AHoleTakesOneWholeSegment) {
    http::captures found;
    EXPECT_TRUE(http::matches("/p/{id}/out", "/p/a%2Fb/out", found));
    EXPECT_EQ(found[0], "a%2Fb");
    for (const char* path : {"/p//out", "/p/a/b/out", "/p/a/out/", "/p/a", "/px/out", "/p", ""})
        EXPECT_FALSE(http::matches("/p/{id}/out", path, found)) << path;
}

TEST(HttpPattern, TheRestIsTakenAsItIs) {
    http::captures found;
    for (const std::string rest : {"", "/", "//a/../b/"}) {
        const std::string path = "/proxy/80" + rest;
        EXPECT_TRUE(http::matches("/proxy/{port}/{rest}", path, found));
        EXPECT_EQ(found, (http::captures{"80", rest}));
    }
    EXPECT_FALSE(http::matches("/v1/{rest}", "/v10/exec", found));
}

}  // namespace
}  // namespace sbx::test

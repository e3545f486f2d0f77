#include "sbx/http/parser.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

namespace sbx::http {
namespace {

namespace beast = boost::beast;

[[noreturn]] void refuse_head() {
    sys::fail(sys::cause::head_too_large, "the request's head is larger than 64 KiB");
}

[[noreturn]] void refuse_malformed(std::string_view why) {
    sys::fail_invalid(fmt::format("malformed HTTP: {}", why));
}

template <bool IsRequest>
class beast_parser final : public parser {
public:
    beast_parser(head& into, bool has_no_body) : head_{into} {
        beast_.header_limit(max_head_bytes);
        beast_.body_limit(boost::none);
        beast_.skip(has_no_body);
        beast_.on_chunk_body(*this);
    }

    std::size_t operator()(std::uint64_t /*left*/, beast::string_view chunk, beast::error_code& /*error*/) {
        *decoded_ += chunk;
        return chunk.size();
    }

    std::size_t put_head(std::string_view bytes) override {
        const std::size_t used = feed(bytes);
        head_bytes_ += used;
        if (head_bytes_ + (has_head() ? 0 : bytes.size() - used) > max_head_bytes) refuse_head();
        if (has_head()) finish_head();
        // Beast waits for the eight bytes of a version, even past the end of the head.
        if (!has_head() && bytes.substr(used).contains("\r\n\r\n"))
            refuse_malformed("the first line is incomplete");
        return used;
    }

    std::size_t put_chunks(std::string_view bytes, std::string& decoded) override {
        decoded_ = &decoded;
        std::size_t used = 0;
        for (std::size_t step = 1; step > 0 && used < bytes.size() && !beast_.is_done(); used += step)
            step = feed(bytes.substr(used));
        if (!beast_.is_done() && bytes.size() - used > max_head_bytes)
            refuse_malformed("a chunk's size line is too long");
        return used;
    }

    bool has_head() const override { return beast_.is_header_done(); }
    bool has_last_chunk() const override { return beast_.is_done(); }

private:
    std::size_t feed(std::string_view bytes) {
        beast::error_code error;
        const std::size_t used = beast_.put(boost::asio::const_buffer{bytes.data(), bytes.size()}, error);
        if (error == beast::http::error::header_limit) refuse_head();
        if (error && error != beast::http::error::need_more) refuse_malformed(error.message());
        return used;
    }

    void finish_head() {
        using enum beast::http::field;
        const auto& parsed = beast_.get();
        // Beast takes these, but a proxy in front may read them differently.
        if (parsed.count(content_length) > 1 || parsed[content_length].contains(','))
            refuse_malformed("more than one Content-Length");
        const bool plainly_chunked = parsed.count(transfer_encoding) == 1 &&
                                     !parsed.contains(content_length) &&
                                     text::equal_ignoring_case(parsed[transfer_encoding], "chunked");
        if (IsRequest && parsed.contains(transfer_encoding) && !plainly_chunked)
            refuse_malformed("Transfer-Encoding must be chunked, and with no Content-Length");
        if constexpr (IsRequest) {
            head_ = {.method = parsed.method_string(), .target = parsed.target()};
        } else {
            head_ = {.status = static_cast<int>(parsed.result_int()), .reason = parsed.reason()};
        }
        head_.fields.reserve(8);
        for (const auto& one : parsed) head_.fields.emplace_back(one.name_string(), one.value());
        head_.is_http_1_0 = parsed.version() == 10;
        head_.keep_alive = beast_.keep_alive();
        head_.upgrade = beast_.upgrade();
        if (beast_.is_done()) return;
        head_.body = beast_.chunked()          ? framing::chunked
                     : beast_.content_length() ? framing::length
                                               : framing::until_close;
        head_.length = beast_.content_length().value_or(0);
    }

    beast::http::parser<IsRequest, beast::http::empty_body> beast_;
    head& head_;
    std::string* decoded_ = nullptr;
    std::size_t head_bytes_ = 0;
};

}  // namespace

std::optional<std::string_view> head::find(std::string_view name) const noexcept {
    for (const field& one : fields) {
        if (text::equal_ignoring_case(one.name, name)) return one.value;
    }
    return std::nullopt;
}

void head::remove(std::string_view name) {
    std::erase_if(fields, [name](const field& one) { return text::equal_ignoring_case(one.name, name); });
}

void head::set(std::string_view name, std::string value) {
    remove(name);
    fields.emplace_back(std::string{name}, std::move(value));
}

std::unique_ptr<parser> parser::make(message kind, head& into) {
    if (kind == message::request) return std::make_unique<beast_parser<true>>(into, false);
    return std::make_unique<beast_parser<false>>(into, kind == message::response_to_head);
}

}  // namespace sbx::http

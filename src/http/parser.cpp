#include "sbx/http/parser.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <boost/beast/http/basic_parser.hpp>

namespace sbx::http {
namespace {

namespace beast = boost::beast;

template <bool IsRequest>
class beast_parser final : public parser, private beast::http::basic_parser<IsRequest> {
public:
    beast_parser(head& into, bool has_no_body) : head_{into}, has_no_body_{has_no_body} {
        this->header_limit(max_head_bytes);
        this->body_limit(boost::none);
        this->skip(has_no_body);
        head_.fields.reserve(8);
    }

    std::size_t put_head(std::string_view bytes) override {
        const std::size_t used = feed(bytes);
        head_bytes_ += used;
        if (head_bytes_ + (has_head() ? 0 : bytes.size() - used) > max_head_bytes) refuse_head();
        if (has_head()) finish_head();
        // Beast waits for the eight bytes of a version, even past the end of the head.
        if (!has_head() && bytes.substr(used).contains("\r\n\r\n"))
            sys::fail_invalid("malformed HTTP: the first line is incomplete");
        return used;
    }

    std::size_t put_chunks(std::string_view bytes, std::string& decoded) override {
        decoded_ = &decoded;
        std::size_t used = 0;
        for (std::size_t step = 1; step > 0 && used < bytes.size() && !this->is_done(); used += step)
            step = feed(bytes.substr(used));
        if (!this->is_done() && bytes.size() - used > max_head_bytes)
            sys::fail_invalid("malformed HTTP: a chunk's size line is too long");
        return used;
    }

    bool has_head() const override { return this->is_header_done(); }
    bool has_last_chunk() const override { return this->is_done(); }

private:
    using error_code = beast::error_code;
    using text_view = beast::string_view;

    [[noreturn]] static void refuse_head() {
        sys::fail(sys::cause::head_too_large, "the request's head is larger than 64 KiB");
    }

    std::size_t feed(std::string_view bytes) {
        error_code error;
        const std::size_t used = this->put(boost::asio::const_buffer{bytes.data(), bytes.size()}, error);
        if (error == beast::http::error::header_limit) refuse_head();
        if (error && error != beast::http::error::need_more)
            sys::fail_invalid("malformed HTTP: " + error.message());
        return used;
    }

    void finish_head() {
        // Beast takes these, but a proxy in front may read them differently.
        if (lengths_ > 1) sys::fail_invalid("malformed HTTP: more than one Content-Length");
        const bool plainly_chunked =
            codings_ == 1 && lengths_ == 0 &&
            text::equal_ignoring_case(head_.find("Transfer-Encoding").value_or(""), "chunked");
        if (IsRequest && codings_ > 0 && !plainly_chunked)
            sys::fail_invalid(
                "malformed HTTP: Transfer-Encoding must be chunked, and with no Content-Length");
        head_.keep_alive = this->keep_alive();
        head_.upgrade = this->upgrade();
        if (has_no_body_ || this->is_done()) return;
        head_.body = this->chunked()          ? framing::chunked
                     : this->content_length() ? framing::length
                                              : framing::until_close;
        head_.length = this->content_length().value_or(0);
    }

    void on_request_impl(beast::http::verb /*known*/, text_view method, text_view target, int version,
                         error_code& /*error*/) override {
        head_.method = method;
        head_.target = target;
        head_.is_http_1_0 = version == 10;
    }

    void on_response_impl(int status, text_view reason, int version, error_code& /*error*/) override {
        head_.status = status;
        head_.reason = reason;
        head_.is_http_1_0 = version == 10;
    }

    void on_field_impl(beast::http::field known, text_view name, text_view value,
                       error_code& /*error*/) override {
        if (known == beast::http::field::content_length) lengths_ += value.contains(',') ? 2 : 1;
        if (known == beast::http::field::transfer_encoding) ++codings_;
        head_.fields.push_back({name, value});
    }

    std::size_t on_chunk_body_impl(std::uint64_t /*remain*/, text_view body, error_code& /*error*/) override {
        *decoded_ += body;
        return body.size();
    }

    void on_trailer_field_impl(beast::http::field /*known*/, text_view /*name*/, text_view /*value*/,
                               error_code& /*error*/) override {}
    void on_header_impl(error_code& /*error*/) override {}
    void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, error_code& /*error*/) override {
    }
    std::size_t on_body_impl(text_view /*body*/, error_code& /*error*/) override { return 0; }
    void on_chunk_header_impl(std::uint64_t /*size*/, text_view /*extensions*/,
                              error_code& /*error*/) override {}
    void on_finish_impl(error_code& /*error*/) override {}

    head& head_;
    bool has_no_body_;
    std::string* decoded_ = nullptr;
    std::size_t head_bytes_ = 0;
    int lengths_ = 0;
    int codings_ = 0;
};

}  // namespace

std::optional<std::string_view> head::find(std::string_view name) const noexcept {
    for (const field& one : fields) {
        if (text::equal_ignoring_case(one.name, name)) return one.value;
    }
    return std::nullopt;
}

std::unique_ptr<parser> parser::make(message kind, head& into) {
    if (kind == message::request) return std::make_unique<beast_parser<true>>(into, false);
    return std::make_unique<beast_parser<false>>(into, kind == message::response_to_head);
}

}  // namespace sbx::http

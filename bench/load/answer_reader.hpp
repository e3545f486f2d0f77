#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace load {

struct answer {
    std::size_t status = 0;  ///< 0 if the connection broke first.
    std::size_t body_bytes = 0;
    std::string kept;  ///< The end of the body, without chunk framing.
    bool closes = false;
};

/// Finds the end of one HTTP answer in bytes that arrive in any pieces.
class answer_reader {
public:
    /// Keeps at least the last `keep_bytes` of the body.
    explicit answer_reader(std::size_t keep_bytes) : keep_bytes_{keep_bytes} {}

    /// For an upgraded connection: the answer is the next `count` bytes, with no head.
    void expect_echo(std::size_t count);

    /// True once the answer is whole.
    bool feed(std::string_view bytes);

    answer take() { return std::move(answer_); }

private:
    enum class part : std::uint8_t { status, header, body, chunk_size, chunk_end, trailer, done };

    void read_body(std::string_view& bytes);
    void read_line(std::string_view& bytes);
    part after_line(std::string_view line);
    part after_header(std::string_view line);

    std::size_t keep_bytes_;
    part part_ = part::status;
    bool chunked_ = false;
    std::size_t remaining_ = 0;
    std::string line_;
    answer answer_;
};

}  // namespace load

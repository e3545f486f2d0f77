#include "answer_reader.hpp"

#include <algorithm>
#include <stdexcept>

#include "system.hpp"

namespace load {

void answer_reader::expect_echo(std::size_t count) {
    answer_.status = 200;
    remaining_ = count;
    part_ = part::body;
}

bool answer_reader::feed(std::string_view bytes) {
    while (!bytes.empty()) {
        if (part_ == part::done) throw std::runtime_error{"bytes after the end of an answer"};
        if (part_ == part::body) {
            read_body(bytes);
        } else {
            read_line(bytes);
        }
    }
    return part_ == part::done;
}

void answer_reader::read_body(std::string_view& bytes) {
    const std::string_view piece = bytes.substr(0, remaining_);
    bytes.remove_prefix(piece.size());
    remaining_ -= piece.size();
    answer_.body_bytes += piece.size();

    std::string& kept = answer_.kept;
    if (piece.size() > keep_bytes_) kept.clear();
    kept.append(piece.substr(piece.size() - std::min(piece.size(), keep_bytes_)));
    if (kept.size() / 2 > keep_bytes_) kept.erase(0, kept.size() - keep_bytes_);

    if (remaining_ == 0) part_ = chunked_ ? part::chunk_end : part::done;
}

void answer_reader::read_line(std::string_view& bytes) {
    const std::size_t end = bytes.find('\n');
    line_.append(bytes.substr(0, end));
    if (end == std::string_view::npos) {
        bytes = {};
        return;
    }
    bytes.remove_prefix(end + 1);
    if (line_.ends_with('\r')) line_.pop_back();
    part_ = after_line(line_);
    line_.clear();
}

answer_reader::part answer_reader::after_line(std::string_view line) {
    switch (part_) {
        case part::status: answer_.status = parse_number(text_after(line, " ", " ")); return part::header;
        case part::header: return after_header(line);
        case part::chunk_size:
            remaining_ = parse_number(line, 16);
            return remaining_ == 0 ? part::trailer : part::body;
        case part::chunk_end: return part::chunk_size;
        default: return line.empty() ? part::done : part::trailer;
    }
}

answer_reader::part answer_reader::after_header(std::string_view line) {
    if (line.empty()) {
        if (chunked_) return part::chunk_size;
        return remaining_ == 0 ? part::done : part::body;
    }
    const std::string header = lower_case(line);
    if (header.starts_with("content-length:")) remaining_ = parse_number(text_after(header, ": ", " "));
    if (header == "transfer-encoding: chunked") chunked_ = true;
    if (header == "connection: close") answer_.closes = true;
    return part::header;
}

}  // namespace load

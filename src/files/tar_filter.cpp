#include "sbx/files/tar_filter.hpp"

#include "sbx/text/strings.hpp"

#include <sys/stat.h>

#include <utility>

namespace sbx::files {
namespace {

constexpr std::size_t block_bytes = 512;
constexpr std::size_t max_extension_bytes = 1 << 20;  // Beyond this: the rest is left to tar.
constexpr std::size_t max_widened_bytes = 16 << 20;   // Beyond this: directories pass as they are.

std::string_view until_nul(std::string_view field) {
    return field.substr(0, field.find('\0'));
}

std::string name_in_header(std::string_view header) {
    const bool has_prefix =
        until_nul(header.substr(257, 6)) == "ustar";  // GNU's own format has a space there.
    return fmt::format("{}/{}", has_prefix ? until_nul(header.substr(345, 155)) : "",
                       until_nul(header.substr(0, 100)));
}

struct octal_field {
    std::size_t offset;
    std::size_t width;

    std::optional<std::uint64_t> in(std::string_view header) const {
        return text::parse_integer<std::uint64_t>(text::trim(until_nul(header.substr(offset, width))), 8);
    }

    void set(std::string& header, std::uint64_t value) const {
        header[offset + width - 1] = '\0';
        for (std::size_t i = width - 1; i-- > 0; value /= 8)
            header[offset + i] = static_cast<char>('0' + (value % 8));
    }

    std::uint64_t byte_sum(std::string_view header) const {
        std::uint64_t sum = 0;
        for (const unsigned char byte : header.substr(offset, width)) sum += byte;
        return sum;
    }
};

constexpr octal_field mode_field{100, 8};
constexpr octal_field size_field{124, 12};
constexpr octal_field time_field{136, 12};
constexpr octal_field checksum_field{148, 8};
constexpr std::size_t type_offset = 156;

}  // namespace

void tar_filter::feed(std::string_view bytes, std::string& out) {
    while (state_ == state::following && !bytes.empty()) {
        const std::string_view data = bytes.substr(0, data_left_);
        data_left_ -= data.size();
        out += data;
        if (extension_type_ != 0) extension_ += data;
        const std::string_view part = bytes.substr(data.size(), block_bytes - header_.size());
        header_ += part;
        bytes.remove_prefix(data.size() + part.size());
        if (header_.size() < block_bytes) continue;
        read_extension();
        if (state_ == state::following) read_header();
        out += header_;
        header_.clear();
    }
    out += bytes;
}

void tar_filter::read_extension() {
    if (extension_type_ == 'L') long_name_ = until_nul(extension_);
    // Each of pax's records is "<length> <key>=<value>\n".
    for (std::string_view rest = extension_; extension_type_ == 'x';) {
        const auto length = text::parse_integer<std::size_t>(rest.substr(0, rest.find(' '))).value_or(0);
        if (length == 0 || length > rest.size()) break;
        std::string_view record = rest.substr(0, length - 1);
        rest.remove_prefix(length);
        text::take_until(record, ' ');
        const std::string_view key = text::take_until(record, '=');
        if (key == "path") long_name_ = record;
        if (key == "size") state_ = state::left_to_tar;
    }
    extension_type_ = 0;
    extension_.clear();
}

void tar_filter::read_header() {
    const char type = header_[type_offset];
    const auto size = size_field.in(header_);
    if (type == 'x' || type == 'L') extension_type_ = type;
    if (header_.find_first_not_of('\0') == std::string::npos) {
        state_ = state::ended;
    } else if (!size || type == 'S' || (extension_type_ != 0 && *size > max_extension_bytes)) {
        state_ = state::left_to_tar;  // A huge or sparse member, or no archive at all.
    } else if (!std::string_view{"123456"}.contains(type)) {  // These kinds have no data.
        data_left_ = (*size + block_bytes - 1) / block_bytes * block_bytes;
    } else if (type == '5') {
        if (const auto modified = time_field.in(header_); modified && on_directory)
            on_directory(member_name(), static_cast<time_t>(*modified));
        if (wanted_ == directories::open_to_owner) widen_directory();
    }
    if (extension_type_ == 0) long_name_.clear();
}

std::string tar_filter::member_name() const {
    return long_name_.empty() ? name_in_header(header_) : long_name_;
}

void tar_filter::widen_directory() {
    const auto mode = mode_field.in(header_);
    const auto checksum = checksum_field.in(header_);
    if (!mode || !checksum || widened_bytes_ > max_widened_bytes) return;
    const auto added = static_cast<mode_t>(~*mode & S_IRWXU);
    if (added == 0 && widened_.empty()) return;  // Otherwise it may overrule an earlier header.
    widened_.push_back({member_name(), added});
    widened_bytes_ += sizeof(widened_directory) + widened_.back().name.size();
    if (added == 0) return;
    // By the difference, so that a damaged header stays damaged.
    const std::uint64_t rest = *checksum - mode_field.byte_sum(header_);
    mode_field.set(header_, *mode | S_IRWXU);
    checksum_field.set(header_, rest + mode_field.byte_sum(header_));
}

}  // namespace sbx::files

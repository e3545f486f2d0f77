#include "sbx/files/tar_end.hpp"

#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::files {
namespace {

constexpr std::size_t block_bytes = 512;
constexpr std::size_t size_field = 124;
constexpr std::size_t type_field = 156;

}  // namespace

void tar_end::feed(std::string_view bytes) {
    while (state_ == state::looking && !bytes.empty()) {
        const std::size_t skipped = std::min<std::uint64_t>(to_skip_, bytes.size());
        to_skip_ -= skipped;
        const std::string_view part = bytes.substr(skipped, block_bytes - header_.size());
        header_ += part;
        bytes.remove_prefix(skipped + part.size());
        if (header_.size() == block_bytes) read_header();
    }
}

void tar_end::read_header() {
    const std::string_view digits = std::string_view{header_}.substr(size_field, 12);
    const auto size = text::parse_integer<std::uint64_t>(text::trim(digits.substr(0, digits.find('\0'))), 8);
    if (header_.find_first_not_of('\0') == std::string::npos) {
        state_ = state::found;
    } else if (!size || header_[type_field] == 'S') {
        state_ = state::left_to_tar;  // A huge or sparse member, or no archive at all.
    } else if (!std::string_view{"123456"}.contains(header_[type_field])) {  // These kinds have no data.
        to_skip_ = (*size + block_bytes - 1) / block_bytes * block_bytes;
    }
    header_.clear();
}

}  // namespace sbx::files

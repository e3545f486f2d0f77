#include "sbx/text/utf8.hpp"

namespace sbx::text {

bool is_utf8(std::string_view bytes) noexcept {
    while (!bytes.empty()) {
        const sequence next = first_sequence(bytes);
        if (next.status != sequence::state::valid) return false;
        bytes.remove_prefix(next.length);
    }
    return true;
}

std::string_view whole_characters(std::string_view bytes) noexcept {
    for (std::size_t back = 1; back <= 3 && back <= bytes.size(); ++back) {
        const std::size_t start = bytes.size() - back;
        if (is_continuation(bytes[start])) continue;
        const bool unfinished = first_sequence(bytes.substr(start)).status == sequence::state::unfinished;
        return unfinished ? bytes.substr(0, start) : bytes;
    }
    return bytes;
}

std::string_view from_character_start(std::string_view bytes) noexcept {
    for (int skipped = 0; skipped < 3 && !bytes.empty() && is_continuation(bytes[0]); ++skipped) {
        bytes.remove_prefix(1);
    }
    return bytes;
}

}  // namespace sbx::text

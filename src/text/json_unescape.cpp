#include "sbx/text/json_unescape.hpp"

#include "sbx/text/strings.hpp"
#include "sbx/text/utf8.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

namespace sbx::text {
namespace {

constexpr std::uint64_t ones = 0x0101010101010101;

// Sets the top bit of exactly those bytes of a word that are `wanted`.
constexpr std::uint64_t bytes_equal(std::uint64_t word, char wanted) noexcept {
    const std::uint64_t difference = word ^ (ones * wanted);
    return ~(((difference & (ones * 0x7F)) + (ones * 0x7F)) | difference) & (ones * 0x80);
}

// Reads `rest` and writes at `out`. No text is longer than its spelling, so `out` needs no slack.
struct unescaper {
    std::string_view rest;
    char* out;

    // Copies up to the next backslash, control character or non-ASCII byte, eight bytes at a time.
    void plain_words() noexcept {
        for (std::uint64_t word = 0; rest.size() >= sizeof word;) {
            std::memcpy(&word, rest.data(), sizeof word);
            std::memcpy(out, &word, sizeof word);
            // A borrow can mark only bytes after the first that is rightly marked.
            const std::uint64_t marks =
                ((word | (word - (ones * 0x20))) & (ones * 0x80)) | bytes_equal(word, '\\');
            if (marks != 0) return advance(std::countr_zero(marks) / 8);
            advance(sizeof word);
        }
    }

    void advance(std::size_t copied) noexcept {
        rest.remove_prefix(copied);
        out += copied;
    }

    std::optional<unsigned> code_unit() noexcept {
        if (rest.size() < 6 || !rest.starts_with("\\u")) return std::nullopt;
        return parse_integer<unsigned>(std::exchange(rest, rest.substr(6)).substr(2, 4), 16);
    }

    bool code_point() noexcept {
        const auto first = code_unit();
        if (!first || (*first & 0xFC00) == 0xDC00) return false;
        unsigned point = *first;
        if ((point & 0xFC00) == 0xD800) {
            const unsigned second = code_unit().value_or(0);
            if ((second & 0xFC00) != 0xDC00) return false;
            point = 0x10000 + ((point & 0x3FF) << 10) + (second & 0x3FF);
        }
        constexpr unsigned leads[] = {0, 0xC0, 0xE0, 0xF0};
        int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
        *out++ = static_cast<char>(leads[more] | (point >> (6 * more)));
        while (more-- > 0) *out++ = static_cast<char>(0x80 | ((point >> (6 * more)) & 0x3F));
        return true;
    }

    bool escape() noexcept {
        constexpr std::string_view letters = "n\"\\tr/bf";
        constexpr std::string_view meanings = "\n\"\\\t\r/\b\f";
        for (std::size_t i = 0; i < letters.size() && rest.size() >= 2; ++i) {
            if (rest[1] != letters[i]) continue;
            *out++ = meanings[i];
            rest.remove_prefix(2);
            return true;
        }
        return code_point();
    }

    bool one_character() noexcept {
        if (rest[0] == '\\') return escape();
        const sequence next = first_sequence(rest);
        if (next.status != sequence::state::valid || static_cast<unsigned char>(rest[0]) < 0x20) return false;
        for (std::size_t i = 0; i < next.length; ++i) out[i] = rest[i];
        advance(next.length);
        return true;
    }

    bool run() noexcept {
        for (plain_words(); !rest.empty(); plain_words()) {
            if (!one_character()) return false;
        }
        return true;
    }
};

static_assert(std::endian::native == std::endian::little);

}  // namespace

std::size_t string_length(std::string_view rest) noexcept {
    for (std::size_t at = 0; at < rest.size(); ++at) {
        // Skips words in which each quote follows a backslash that follows no other.
        for (std::array<std::uint64_t, 3> words{}; at >= 2 && rest.size() - at > 8; at += 8) {
            for (std::size_t back = 0; back < 3; ++back) std::memcpy(&words[back], &rest[at - back], 8);
            const std::uint64_t escaped = bytes_equal(words[1], '\\') & ~bytes_equal(words[2], '\\');
            if ((bytes_equal(words[0], '"') & ~escaped) != 0) break;
        }
        if (rest[at] != '"') continue;
        const std::size_t after_text = rest.substr(0, at).find_last_not_of('\\') + 1;
        if ((at - after_text) % 2 == 0) return at;
    }
    return rest.size();
}

std::optional<std::string> unescaped(std::string_view inside) {
    std::string text;
    bool is_valid = false;
    text.resize_and_overwrite(inside.size(), [&](char* data, std::size_t) {
        unescaper state{inside, data};
        is_valid = state.run();
        return static_cast<std::size_t>(state.out - data);
    });
    return is_valid ? std::optional{std::move(text)} : std::nullopt;
}

}  // namespace sbx::text

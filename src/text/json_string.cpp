#include "sbx/text/json_string.hpp"

#include "sbx/text/utf8.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#else
#include <arm_neon.h>
#endif

namespace sbx::text {
namespace {

constexpr std::ptrdiff_t width = 16;
using block = unsigned char __attribute__((vector_size(width)));
using flags = signed char __attribute__((vector_size(width)));

block load(const char* from) noexcept {
    block bytes;
    std::memcpy(&bytes, from, width);
    return bytes;
}

// One bit for each lane.
unsigned bits(flags lanes) noexcept {
#if defined(__x86_64__)
    return static_cast<unsigned>(_mm_movemask_epi8(std::bit_cast<__m128i>(lanes)));
#else
    constexpr uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const uint8x16_t weighted = vandq_u8(std::bit_cast<uint8x16_t>(lanes), weights);
    return vaddv_u8(vget_low_u8(weighted)) | (unsigned{vaddv_u8(vget_high_u8(weighted))} << 8);
#endif
}

struct spelling {
    char text[7];
    std::uint8_t length;
};

// How each byte is written when it stands alone.
constexpr auto spellings = [] {
    std::array<spelling, 256> table{};
    constexpr std::string_view hex = "0123456789abcdef";
    for (unsigned c = 0; c < 0x20; ++c) table[c] = {{'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]}, 6};
    for (unsigned c = 0x20; c < 0x80; ++c) table[c] = {{static_cast<char>(c)}, 1};
    for (unsigned c = 0x80; c < 0x100; ++c) table[c] = {"\xEF\xBF\xBD", 3};
    for (const auto* pair : {"\bb", "\ff", "\nn", "\rr", "\tt", "\"\"", "\\\\"}) {
        table[static_cast<unsigned char>(pair[0])] = {{'\\', pair[1]}, 2};
    }
    return table;
}();

// Reads at `in` and writes at `out`. Copies are of fixed size and may overshoot, into slack that the
// caller provides.
struct escaper {
    const char* in;
    const char* end;
    char* out;

    void spell(char byte) noexcept {
        const spelling& entry = spellings[static_cast<unsigned char>(byte)];
        std::memcpy(out, &entry, sizeof entry);
        out += entry.length;
    }

    void one_character() noexcept {
        // A single, rarely taken branch, so that random bytes do not defeat the predictor.
        const unsigned lead = static_cast<unsigned char>(in[0]);
        const char second = in + 1 < end ? in[1] : '\0';
        if (static_cast<int>(lead >= 0xC2) + static_cast<int>(is_continuation(second)) != 2)
            return spell(*in++);
        const sequence next = first_sequence({in, end});
        const std::string_view character{in, next.length};
        in += next.length;
        if (next.status != sequence::state::valid) return spell('\xFF');
        const std::string_view written = character == "\xC2\x85"       ? "\\u0085"
                                         : character == "\xE2\x80\xA8" ? "\\u2028"
                                         : character == "\xE2\x80\xA9" ? "\\u2029"
                                                                       : character;
        for (const char byte : written) *out++ = byte;
    }

    // Copies one block, spelling out the bytes that `special` marks.
    void copy_block(unsigned special) noexcept {
        int done = 0;
        for (; special != 0; special &= special - 1) {
            const int at = std::countr_zero(special);
            std::memcpy(out, in + done, width);
            out += at - done;
            spell(in[at]);
            done = at + 1;
        }
        std::memcpy(out, in + done, width);
        out += width - done;
        in += width;
    }

    // The lanes that start an overlong form, a surrogate, a value past U+10FFFF or a line separator.
    unsigned unusual_leads(block first) const noexcept {
        const block second = load(in + 1);
        const flags below_a0 = (second & 0x20) == 0;
        const flags below_90 = (second & 0x30) == 0;
        return bits(((first & 0xFE) == 0xC0) | (first > 0xF4) | ((first == 0xE0) & below_a0) |
                    ((first == 0xED) & ~below_a0) | ((first == 0xF0) & below_90) |
                    ((first == 0xF4) & ~below_90) | ((first == 0xC2) & (second == 0x85)) |
                    ((first == 0xE2) & (second == 0x80) & ((load(in + 2) & 0xFE) == 0xA8)));
    }

    // Takes blocks for as long as they are ordinary text, and stops at the start of a character.
    void ordinary_blocks() noexcept {
        unsigned owed = 0;  // The continuation bytes that the last block's last character still needs.
        while (end - in >= 2 * width) {
            const block first = load(in);
            const unsigned high = bits(first >= 0x80);
            if ((high | owed) != 0) {
                // Doubling brings each next bit to the top, where `bits` reads it.
                const block times_2 = first + first;
                const block times_4 = times_2 + times_2;
                const unsigned leads = high & bits(times_2 >= 0x80);
                const unsigned of_three = leads & bits(times_4 >= 0x80);
                const unsigned of_four = of_three & bits(times_4 + times_4 >= 0x80);
                const unsigned expected = owed | leads << 1 | of_three << 2 | of_four << 3;
                if ((expected & 0xFFFF) != (high & ~leads) || unusual_leads(first) != 0) break;
                owed = expected >> width;
            }
            copy_block(bits((first < 0x20) | (first == '"') | (first == '\\')));
        }
        if (owed == 0) return;
        do {
            --out;
        } while (is_continuation(*--in));
    }

    void run() noexcept {
        while (in < end) {
            ordinary_blocks();
            const char* const stop = end - in > 4 * width ? in + (4 * width) : end;
            while (in < stop) one_character();
        }
    }
};

}  // namespace

void append_escaped(std::string& out, std::string_view bytes) {
    constexpr std::size_t slice_bytes = 16 << 10;  // Bounds the room that the worst case has to reserve.
    constexpr std::size_t worst_growth = 6;
    while (!bytes.empty()) {
        const std::string_view slice =
            bytes.size() > slice_bytes ? whole_characters(bytes.substr(0, slice_bytes)) : bytes;
        const std::size_t used = out.size();
        out.resize_and_overwrite(used + (slice.size() * worst_growth) + width, [&](char* data, std::size_t) {
            escaper state{slice.data(), slice.data() + slice.size(), data + used};
            state.run();
            return static_cast<std::size_t>(state.out - data);
        });
        bytes.remove_prefix(slice.size());
    }
}

}  // namespace sbx::text

#include "sbx/text/json_string.hpp"

#include "sbx/text/utf8.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace sbx::text {
namespace {

constexpr std::ptrdiff_t width = 32;
using block = unsigned char __attribute__((vector_size(width)));
using flags = signed char __attribute__((vector_size(width)));

// Each way to gather one bit from each lane. The rest is written once, and the compiler lowers it to the
// instructions of the function that it is inlined into.
#if defined(__x86_64__)
std::uint64_t baseline_bits(const flags& lanes) noexcept {
    const auto [low, high] = std::bit_cast<std::array<__m128i, 2>>(lanes);
    return static_cast<unsigned>(_mm_movemask_epi8(low) | (_mm_movemask_epi8(high) << 16));
}

[[gnu::target("avx2")]] std::uint64_t avx2_bits(const flags& lanes) noexcept {
    return static_cast<unsigned>(_mm256_movemask_epi8(reinterpret_cast<__m256i>(lanes)));
}

[[gnu::target("xsave")]] bool has_avx2() noexcept {
    constexpr unsigned saves_wide_registers = 6;
    auto [a, b, c, d] = std::array<unsigned, 4>{};
    __get_cpuid(1, &a, &b, &c, &d);
    if ((c & bit_OSXSAVE) == 0 || (_xgetbv(0) & saves_wide_registers) != saves_wide_registers) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_AVX2) != 0;
}
#else
std::uint64_t baseline_bits(const flags& lanes) noexcept {
    constexpr uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const auto [low, high] = std::bit_cast<std::array<uint8x16_t, 2>>(lanes);
    uint8x16_t sums = vpaddq_u8(vandq_u8(low, weights), vandq_u8(high, weights));
    sums = vpaddq_u8(sums, sums);
    return vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(sums, sums)), 0);
}
#endif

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
template <std::uint64_t Bits(const flags&) noexcept>
struct escaper {
    const char* in;
    const char* end;
    char* out;

    [[gnu::always_inline]] std::ptrdiff_t spell_ahead(char byte) const noexcept {
        const spelling& entry = spellings[static_cast<unsigned char>(byte)];
        std::memcpy(out, &entry, sizeof entry);
        return entry.length;
    }

    [[gnu::always_inline]] void spell(char byte) noexcept { out += spell_ahead(byte); }

    [[gnu::always_inline]] void one_character() noexcept {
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
    [[gnu::always_inline]] void copy_block(std::uint64_t special) noexcept {
        int done = 0;
        // The first round is taken with or without one: a branch on that would fail at each line's end.
        do {
            const int at = std::countr_zero(special | (1ULL << width));
            const int found = special != 0 ? 1 : 0;
            std::memcpy(out, in + done, width);
            out += at - done;
            out += spell_ahead(in[at]) * found;
            done = at + found;
            special &= special - 1;
        } while (special != 0);
        std::memcpy(out, in + done, width);
        out += width - done;
        in += width;
    }

    // The lanes that start an overlong form, a surrogate, a value past U+10FFFF or a line separator.
    [[gnu::always_inline]] std::uint64_t unusual_leads(const block& first) const noexcept {
        block second;
        block third;
        std::memcpy(&second, in + 1, width);
        std::memcpy(&third, in + 2, width);
        const flags below_a0 = (second & 0x20) == 0;
        const flags below_90 = (second & 0x30) == 0;
        return Bits(((first & 0xFE) == 0xC0) | (first > 0xF4) | ((first == 0xE0) & below_a0) |
                    ((first == 0xED) & ~below_a0) | ((first == 0xF0) & below_90) |
                    ((first == 0xF4) & ~below_90) | ((first == 0xC2) & (second == 0x85)) |
                    ((first == 0xE2) & (second == 0x80) & ((third & 0xFE) == 0xA8)));
    }

    // Takes blocks for as long as they are ordinary text, and stops at the start of a character.
    [[gnu::always_inline]] void ordinary_blocks() noexcept {
        std::uint64_t owed = 0;  // The continuation bytes that the last block's last character still needs.
        while (end - in >= 2 * width) {
            block first;
            std::memcpy(&first, in, width);
            const std::uint64_t high = Bits(first >= 0x80);
            if ((high | owed) != 0) {
                // Doubling brings each next bit to the top, where `Bits` reads it.
                const block times_2 = first + first;
                const block times_4 = times_2 + times_2;
                const std::uint64_t leads = high & Bits(times_2 >= 0x80);
                const std::uint64_t of_three = leads & Bits(times_4 >= 0x80);
                const std::uint64_t of_four = of_three & Bits(times_4 + times_4 >= 0x80);
                const std::uint64_t expected = owed | leads << 1 | of_three << 2 | of_four << 3;
                if ((expected & UINT32_MAX) != (high & ~leads) || unusual_leads(first) != 0) break;
                owed = expected >> width;
            }
            copy_block(Bits((first < 0x20) | (first == '"') | (first == '\\')));
        }
        if (owed == 0) return;
        do {
            --out;
        } while (is_continuation(*--in));
    }

    [[gnu::always_inline]] char* run() noexcept {
        while (in < end) {
            ordinary_blocks();
            const char* const stop = end - in > 2 * width ? in + (2 * width) : end;
            while (in < stop) one_character();
        }
        return out;
    }
};

#if defined(__x86_64__)
[[gnu::target("avx2"), gnu::flatten]] char* escape_with_avx2(std::string_view bytes, char* out) noexcept {
    return escaper<avx2_bits>{bytes.data(), bytes.data() + bytes.size(), out}.run();
}
#endif

char* escape(std::string_view bytes, char* out) noexcept {
#if defined(__x86_64__)
    if (bytes.size() >= 1024) {  // Short text gains little, and a virtual machine is slow to answer cpuid.
        static const bool is_wide = has_avx2();
        if (is_wide) return escape_with_avx2(bytes, out);
    }
#endif
    return escaper<baseline_bits>{bytes.data(), bytes.data() + bytes.size(), out}.run();
}

}  // namespace

void append_escaped(std::string& out, std::string_view bytes) {
    constexpr std::size_t slice_bytes = 16 << 10;  // Bounds the room that the worst case has to reserve.
    constexpr std::size_t worst_growth = 6;
    // Most strings are short names, with nothing to escape.
    if (bytes.size() < 2 * width &&
        std::ranges::all_of(bytes, [](unsigned char byte) { return spellings[byte].length == 1; })) {
        out += bytes;
        return;
    }
    if (bytes.size() > slice_bytes && bytes.size() > out.capacity())
        out.reserve(out.size() + (bytes.size() / 8 * 9) + (slice_bytes * worst_growth));
    while (!bytes.empty()) {
        const std::string_view slice =
            bytes.size() > slice_bytes ? whole_characters(bytes.substr(0, slice_bytes)) : bytes;
        const std::size_t used = out.size();
        out.resize_and_overwrite(used + (slice.size() * worst_growth) + width, [&](char* data, std::size_t) {
            return static_cast<std::size_t>(escape(slice, data + used) - data);
        });
        bytes.remove_prefix(slice.size());
    }
}

}  // namespace sbx::text

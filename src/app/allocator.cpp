// musl's malloc maps and unmaps memory so eagerly that it took a large share of each request. So
// each thread keeps some freed blocks, by size class, and hands them out again.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

constexpr std::size_t largest_pooled_bytes = 512 << 10;
constexpr std::size_t kept_bytes_per_class = 32 << 10;
constexpr std::size_t fewest_kept_blocks = 2;
constexpr std::size_t class_count = 64;
constexpr std::size_t not_pooled = class_count;

struct alignas(std::max_align_t) header {
    std::size_t size_class;
    header* next;
};

struct free_list {
    header* first;
    std::size_t length;
};

// A block may be freed by another thread than made it; it then joins that thread's list.
thread_local free_list free_lists[class_count];

// Four classes for each power of two, from 16 bytes up.
constexpr std::size_t class_of(std::size_t bytes) noexcept {
    const std::size_t last = std::max<std::size_t>(bytes, 1) - 1;
    if (last < 64) return last / 16;
    const std::size_t shift = std::bit_width(last) - 3;
    return (4 * (shift - 4)) + (last >> shift);
}

constexpr std::size_t bytes_of(std::size_t size_class) noexcept {
    if (size_class < 4) return 16 * (size_class + 1);
    return (5 + (size_class % 4)) << (3 + (size_class / 4));
}

static_assert(bytes_of(class_of(64)) == 64 && bytes_of(class_of(65)) == 80 &&
              bytes_of(class_of(4097)) == 5120);
static_assert(class_of(largest_pooled_bytes) < class_count &&
              bytes_of(class_of(largest_pooled_bytes)) == largest_pooled_bytes);

}  // namespace

void* operator new(std::size_t bytes) {
    const std::size_t size_class = bytes <= largest_pooled_bytes ? class_of(bytes) : not_pooled;
    if (size_class != not_pooled) {
        free_list& list = free_lists[size_class];
        if (header* const block = list.first) {
            list = {block->next, list.length - 1};
            return block + 1;
        }
        bytes = bytes_of(size_class);
    }
    auto* const block =
        static_cast<header*>(bytes < PTRDIFF_MAX ? std::malloc(sizeof(header) + bytes) : nullptr);
    if (block == nullptr) throw std::bad_alloc{};
    block->size_class = size_class;
    return block + 1;
}

void operator delete(void* memory) noexcept {
    if (memory == nullptr) return;
    header* const block = static_cast<header*>(memory) - 1;
    if (block->size_class == not_pooled) return std::free(block);
    free_list& list = free_lists[block->size_class];
    if (list.length >= fewest_kept_blocks &&
        list.length * bytes_of(block->size_class) >= kept_bytes_per_class)
        return std::free(block);
    block->next = list.first;
    list = {block, list.length + 1};
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
    operator delete(memory);
}

// musl's malloc maps and unmaps memory so eagerly that it took a large share of each request. So
// each thread keeps some freed blocks, by size class, and hands them out again.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace {

constexpr std::size_t max_pooled_bytes = 512 << 10;
constexpr std::size_t max_kept_bytes = 768 << 10;  // By each thread. Beyond this: all are given back.
constexpr std::size_t class_count = 64;
constexpr std::size_t not_pooled = class_count;

struct alignas(std::max_align_t) header {
    std::size_t size_class;
    union {
        header* next;       // While it is free.
        const void* maker;  // While it is in use: names the thread that asked for it.
    };
};

thread_local header* free_lists[class_count];
thread_local std::size_t kept_bytes;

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
static_assert(class_of(max_pooled_bytes) < class_count &&
              bytes_of(class_of(max_pooled_bytes)) == max_pooled_bytes);

void give_back_all() noexcept {
    for (header*& list : free_lists) {
        while (list != nullptr) std::free(std::exchange(list, list->next));
    }
    kept_bytes = 0;
}

struct give_back_at_thread_exit {
    ~give_back_at_thread_exit() { give_back_all(); }
};

// When memory runs out, large buffers are refused first. The loop's own bookkeeping is small and
// cannot fail cleanly, so room is held back for it. It is never touched, and so never resident.
void* allocate(std::size_t bytes) noexcept {
    constexpr std::size_t small_bytes = 8 << 10;
    constexpr std::size_t reserve_bytes = 1 << 20;
    static std::atomic<void*> reserve = std::malloc(reserve_bytes);
    if (bytes > small_bytes && reserve == nullptr) {
        std::free(reserve.exchange(std::malloc(reserve_bytes)));
        if (reserve == nullptr) return nullptr;
    }
    void* const memory = std::malloc(bytes);
    if (memory != nullptr || bytes > small_bytes) return memory;
    std::free(reserve.exchange(nullptr));
    return std::malloc(bytes);
}

}  // namespace

void* operator new(std::size_t bytes) {
    const std::size_t size_class = bytes <= max_pooled_bytes ? class_of(bytes) : not_pooled;
    if (size_class != not_pooled) {
        bytes = bytes_of(size_class);
        if (header* const block = free_lists[size_class]) {
            free_lists[size_class] = block->next;
            kept_bytes -= bytes;
            block->maker = &kept_bytes;
            return block + 1;
        }
    }
    auto* const block =
        static_cast<header*>(bytes < PTRDIFF_MAX ? allocate(sizeof(header) + bytes) : nullptr);
    if (block == nullptr) throw std::bad_alloc{};
    block->size_class = size_class;
    block->maker = &kept_bytes;
    return block + 1;
}

void operator delete(void* memory) noexcept {
    if (memory == nullptr) return;
    header* const block = static_cast<header*>(memory) - 1;
    // Blocks from other threads would only pile up here.
    if (block->size_class == not_pooled || block->maker != &kept_bytes) return std::free(block);
    const std::size_t bytes = bytes_of(block->size_class);
    if (kept_bytes == 0) thread_local const give_back_at_thread_exit clean_up;
    // All at once, so that sizes which are no longer used cannot hold the room for good.
    if (kept_bytes + bytes > max_kept_bytes) give_back_all();
    block->next = std::exchange(free_lists[block->size_class], block);
    kept_bytes += bytes;
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
    operator delete(memory);
}

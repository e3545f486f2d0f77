#pragma once

#include "sbx/io/loop.hpp"

#include <memory>

namespace sbx::io {

class reservation;

// Bounds the memory that requests hold. One reservation at a time may go past the limit, so that a single
// large request always works, and those that grow cannot all wait for each other.
struct budget {
    std::size_t limit;
    budget* whole = nullptr;  // If this is a share of another.
    std::size_t used = 0;
    const reservation* overdrawn_by = nullptr;
    event freed;
};

// What one request holds.
class reservation : public std::enable_shared_from_this<reservation> {
public:
    static constexpr std::size_t free_bytes = 64 << 10;  // Up to here, nothing is counted.

    explicit reservation(std::shared_ptr<budget> from) : from_{std::move(from)} {}
    reservation(const reservation&) = delete;
    reservation& operator=(const reservation&) = delete;
    ~reservation() { resize(0); }

    // These wait for room. After 10 s, the second throws `exhausted`.
    task<bool> try_to_grow(std::size_t bytes, deadline until);
    task<> grow_to(std::size_t bytes);

    // For memory that has been freed, or is in use already.
    void resize(std::size_t bytes);

    // What is held now stays so while the result lives, on top of any later size.
    std::shared_ptr<void> set_aside();

private:
    budget* lacks_room(std::size_t bytes) const noexcept;

    std::shared_ptr<budget> from_;
    std::size_t held_ = 0;
    std::size_t aside_ = 0;  // A part of `held_`.
};

}  // namespace sbx::io

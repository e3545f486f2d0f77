#include "sbx/io/budget.hpp"

#include "sbx/sys/failure.hpp"

namespace sbx::io {

budget* reservation::lacks_room(std::size_t bytes) const noexcept {
    for (budget* level = from_.get(); level != nullptr; level = level->whole) {
        const bool may_overdraw = level->overdrawn_by == nullptr || level->overdrawn_by == this;
        if (level->used - held_ + aside_ + bytes > level->limit && !may_overdraw) return level;
    }
    return nullptr;
}

task<bool> reservation::try_to_grow(std::size_t bytes, deadline until) {
    if (bytes <= std::max(held_ - aside_, free_bytes)) co_return true;
    while (budget* const full = lacks_room(bytes)) {
        if (!co_await full->freed.wait(until)) co_return false;
    }
    resize(bytes);
    co_return true;
}

task<> reservation::grow_to(std::size_t bytes) {
    if (!co_await try_to_grow(bytes, after(10s)))
        sys::fail(sys::cause::exhausted, "other requests hold all of SBX_MEMORY_BUDGET_MB, or of its share");
}

void reservation::resize(std::size_t bytes) {
    bytes = aside_ + (bytes <= free_bytes ? 0 : bytes);
    for (budget* level = from_.get(); level != nullptr && bytes != held_; level = level->whole) {
        level->used += bytes - held_;
        if (level->used <= level->limit || (bytes == 0 && level->overdrawn_by == this)) {
            level->overdrawn_by = nullptr;
        } else if (bytes > held_ && level->overdrawn_by == nullptr) {
            level->overdrawn_by = this;
        }
        if (bytes < held_) level->freed.notify();
    }
    held_ = bytes;
}

std::shared_ptr<void> reservation::set_aside() {
    if ((aside_ = held_) == 0) return nullptr;
    return {nullptr, [self = shared_from_this()](void* /*none*/) {
                self->resize(self->held_ - std::exchange(self->aside_, 0));
            }};
}

}  // namespace sbx::io

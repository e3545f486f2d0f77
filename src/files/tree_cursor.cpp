#include "sbx/files/tree_cursor.hpp"

#include "sbx/sys/failure.hpp"

namespace sbx::files {

bool tree_cursor::descend(const std::string& name) {
    constexpr std::size_t levels_kept_open = 6;
    sys::unique_fd child = sys::try_open(here_, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!child) return false;
    if (parents_.size() < levels_kept_open) {
        parents_.push_back({std::move(here_), {}});
    } else {
        parents_.push_back({{}, sys::file_id::of(sys::status_of(here_))});
    }
    here_ = std::move(child);
    return true;
}

void tree_cursor::ascend() {
    parent above = std::move(parents_.back());
    parents_.pop_back();
    if (!above.open) {
        above.open = sys::open(here_, "..", O_RDONLY | O_DIRECTORY);
        if (sys::file_id::of(sys::status_of(above.open)) != above.id)
            sys::fail_invalid("a directory was moved while its tree was being walked");
    }
    here_ = std::move(above.open);
}

}  // namespace sbx::files

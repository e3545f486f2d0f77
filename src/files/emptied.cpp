#include "sbx/files/emptied.hpp"

#include <unistd.h>

#include <atomic>

namespace sbx::files {
namespace {

constexpr std::size_t most_held = 32;  // In the whole server. Beyond this: the remover waits itself.
std::atomic<std::size_t> held_in_all = 0;

}  // namespace

emptied_directories::~emptied_directories() {
    const std::size_t count = held_.size();
    held_.clear();
    held_in_all -= count;
}

bool emptied_directories::remove(sys::fd_view parent, const std::string& name) {
    sys::unique_fd directory;
    if (held_in_all < most_held) directory = sys::try_open(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (::unlinkat(parent.raw, name.c_str(), AT_REMOVEDIR) < 0) return false;
    if (directory) {
        held_.push_back(std::move(directory));
        ++held_in_all;
    }
    return true;
}

}  // namespace sbx::files

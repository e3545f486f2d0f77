#include "sbx/process/large_pipe.hpp"

namespace sbx::process {

large_pipe large_pipe::of(sys::fd_view end) {
    constexpr long max_large_pipes = 8;
    static const auto all = std::make_shared<int>();
    large_pipe made;
    if (all.use_count() > max_large_pipes) return made;
    sys::enlarge_pipe(end);
    made.counted_ = all;
    return made;
}

}  // namespace sbx::process

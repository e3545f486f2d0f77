#pragma once

#include "sbx/sys/fd.hpp"

#include <memory>

namespace sbx::process {

// A busy pipe is quicker when it is large. But the kernel charges it to the server's uid, and once that
// has 64 MiB of pipes, every new one holds only 8 KiB. So only a few are large at a time.
class large_pipe {
public:
    // Empty if too many are large already.
    static large_pipe of(sys::fd_view end);

    explicit operator bool() const noexcept { return counted_ != nullptr; }

private:
    std::shared_ptr<const void> counted_;
};

}  // namespace sbx::process

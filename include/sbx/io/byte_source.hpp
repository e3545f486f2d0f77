#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/sys/fd.hpp"

#include <optional>
#include <string_view>

namespace sbx::io {

// What a client sends to an operation, whatever protocol carries it. Views are valid until the next read.
class byte_source {
public:
    virtual ~byte_source() = default;

    // Empty at the end.
    virtual task<std::string_view> read_some() = 0;

    // Everything, if it is all here already.
    virtual std::optional<std::string_view> take_whole() = 0;

    // Writes the rest to a file, and returns its size. Past the limit: `too_large`.
    virtual task<std::uint64_t> read_into(sys::fd_view file, std::uint64_t offset, std::uint64_t limit,
                                          std::string_view name) = 0;
};

}  // namespace sbx::io

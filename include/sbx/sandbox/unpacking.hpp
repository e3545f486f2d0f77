#pragma once

#include "sbx/files/tar_filter.hpp"
#include "sbx/sandbox/tools.hpp"

namespace sbx::sandbox {

// tar takes an archive that was cut between two members for a whole one.
enum class end_marker : std::uint8_t { needed, needed_unless_compressed, optional };

struct unpack_order {
    tool tar;                                           // It reads its stdin.
    std::function<task<std::string_view>()> read_some;  // Empty at the end.
    bool is_gzip = false;  // Otherwise its first bytes tell whether it is compressed.
    excuse is_excused = is_about_metadata;
    std::function<void(std::string_view)> on_plain_bytes = [](std::string_view) {};
    end_marker marker = end_marker::needed_unless_compressed;
};

struct unpacked {
    std::uint64_t body_bytes = 0;
    std::optional<std::string> complaint;  // If it failed.
};

// The body goes through gzip, zstd or xz if it needs to, then through the filter, then to tar.
task<unpacked> run_tar(sandbox& box, const unpack_order& order, files::tar_filter& filter);

}  // namespace sbx::sandbox

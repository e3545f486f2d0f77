#pragma once

#include "sbx/files/operations.hpp"
#include "sbx/images/image.hpp"

namespace sbx::images {

inline constexpr std::size_t max_archive_layers = 256;

struct packed_layer {
    std::string path;    // In the archive.
    std::string digest;  // What it claims, of the plain tar.
};

struct manifest {
    std::string id;
    settings config;
    std::vector<packed_layer> layers;
};

// A directory that an archive has been unpacked in. Its links never lead out of it.
class unpacked_archive {
public:
    explicit unpacked_archive(const std::string& path);

    // The image for this machine in a Docker or OCI archive. Nothing if it is a root file system.
    std::optional<manifest> read_manifest() const;

    sys::unique_fd open(const std::string& path) const;

private:
    files::root root_;
};

}  // namespace sbx::images

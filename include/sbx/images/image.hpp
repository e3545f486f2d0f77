#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::images {

// A directory of the store. It is removed once nothing points to it.
struct layer {
    std::string directory;  // Its name among the layers.
    std::string digest;     // Of its plain tar. Empty if it came from a sandbox.
    std::optional<std::uint64_t> size;
};

using layer_ptr = std::shared_ptr<layer>;
using layer_list = std::vector<layer_ptr>;  // The lowest comes first.

// What an image says about its commands.
struct settings {
    std::vector<std::string> env;  // NAME=value
    std::string user;
    std::string working_directory;
};

struct image {
    std::string name;
    std::string id;
    std::int64_t created_at_ms = 0;
    settings config;
    layer_list layers;
    mutable layer_ptr proxy_layer;  // Made when a sandbox with an allowlist first needs it, and never stored.

    std::uint64_t size() const noexcept;
};

using image_ptr = std::shared_ptr<const image>;

// The same for all spellings of a name. Throws if it is not one.
std::string short_name(std::string_view name);

// "sha256:", and 32 raw bytes in hex.
std::string digest_from(std::string_view hash);
std::string digest_of(std::string_view bytes);

}  // namespace sbx::images

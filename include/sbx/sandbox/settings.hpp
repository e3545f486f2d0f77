#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sandbox/network_choice.hpp"
#include "sbx/sandbox/request.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sbx::sandbox {

enum class view_kind : std::uint8_t { shared, own };

// What a client chooses for a pool sandbox.
struct settings {
    environment env;
    std::uint64_t max_procs = 256;
    std::uint64_t max_mem_mb = 2048;
    std::uint64_t idle_timeout_secs = 0;  // 0: never.
    network_choice network;
    std::optional<std::string> from;
    std::optional<std::string> image;
    std::vector<std::string> read_paths;
    std::vector<std::string> writable;
    bool shared_tmp = false;
    bool listen = false;
    view_kind view = view_kind::shared;

    bool has_private_view() const noexcept { return view == view_kind::own; }
    bool names_paths() const noexcept { return !read_paths.empty() || !writable.empty(); }
    bool uses_host_tmp() const noexcept { return shared_tmp && !has_private_view(); }
};

// What this host cannot give, by capability name, with the reason.
using obstacles = std::map<std::string, std::string, std::less<>>;

// Those that need no trial to find.
obstacles known_obstacles(const confine::host_policy& host);

// Refuses what the host cannot enforce.
void check_features(const settings& wanted, const obstacles& missing);

// What a request's paths are judged against.
struct path_policy {
    const std::vector<std::string>& hidden;
    const std::string& homes;
    const std::optional<std::string>& token_file;
    uid_t stranger;  // Owns no file, like a sandbox's uid.
};

// Makes the paths canonical. Refuses any that would uncover what the host hides, or that a sandbox could
// not reach. Reads the disk.
void check_paths(settings& wanted, const path_policy& host);

}  // namespace sbx::sandbox

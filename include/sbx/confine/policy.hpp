#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// What confines a command, as plain values. The server builds them and other processes apply them;
// `fields` lists the members for that journey. Every path is canonical.
namespace sbx::confine {

enum class separation : std::uint8_t {
    none,        // Commands are as free as the server.
    own_uid,     // Each sandbox has a uid of its own.
    own_ids,     // Each has a user namespace, with `ids_per_sandbox` uids and gids of its own.
    shared_uid,  // All commands have one uid, so Landlock alone stands between them.
};

// The same for every sandbox of one server.
struct host_policy {
    separation kind = separation::none;
    int landlock_abi = 0;
    std::vector<std::string> installations;  // Readable, besides the system's directories.
    std::vector<std::string> hidden;         // No path rule may contain one of these.

    // Only with `separation::shared_uid`.
    bool guards_metadata = false;  // See `metadata_guard`.
    uid_t run_uid = 0;             // Keepers, and so commands, take these. 0: the server is not root.
    gid_t run_gid = 0;

    void fields(auto& visit) {
        visit(kind, landlock_abi, installations, hidden, guards_metadata, run_uid, run_gid);
    }
};

struct bind_mount {
    std::string source;
    std::string target;

    bool operator==(const bind_mount&) const = default;
    void fields(auto& visit) { visit(source, target); }
};

enum class network_access : std::uint8_t { all, none, allowlist };

// How that is enforced.
enum class network_plan : std::uint8_t {
    shared,
    own_loopback,  // A network namespace, with the proxy's listener in it if there is one.
    cut,
    pinned,  // See `socket_pinner`.
};

// Above the ports that the kernel hands out, and unlike any that a test is likely to want.
inline constexpr std::uint16_t own_loopback_proxy_port = 61128;

inline constexpr const char* private_home = "/home/sandbox";

inline constexpr const char* image_proxy_directory = "/dev/proxy";
inline constexpr uid_t ids_per_sandbox = 65536;

// An overlay to be used as `/`. Its parts are named from `directory`, and have the ids that commands see.
struct image_root {
    std::string directory;
    std::vector<std::string> layers;  // The topmost comes first.
    std::string upper;
    std::string work;
    std::string host_name;
    std::string working_directory;  // Made if it is missing.

    bool operator==(const image_root&) const = default;
    void fields(auto& visit) { visit(directory, layers, upper, work, host_name, working_directory); }
};

struct policy {
    uid_t uid = 0;  // With `separation::own_uid`; or with `maps_ids`, the one that commands know as 0.
    network_access network = network_access::all;
    std::uint16_t proxy_port = 0;  // With an allowlist.
    bool may_listen = false;
    std::vector<std::string> readable;
    std::vector<std::string> writable;  // As commands see them.

    bool private_view = false;
    bool reads_host = false;  // Every name can be listed, and every file read but devices and hidden ones.
    std::vector<bind_mount> binds;  // Parents come first.
    std::string account;            // The name that the view's /etc/passwd gives to `uid`.

    // Both need a private view.
    bool maps_ids = false;        // It gets `separation::own_ids`, whatever the host's other sandboxes have.
    std::uint64_t max_tasks = 0;  // Of all those ids together.
    image_root image;             // In place of the host's files, and so of all the paths above.

    bool has_image() const noexcept { return !image.upper.empty(); }
    bool owns(uid_t id) const noexcept { return id >= uid && id - uid < (maps_ids ? ids_per_sandbox : 1); }
    void add_writable(const std::string& real, const std::string& visible) {
        writable.push_back(visible);
        if (private_view) binds.push_back({real, visible});
    }
    network_plan plan() const noexcept {
        switch (network) {
            case network_access::all: return network_plan::shared;
            case network_access::none: return private_view ? network_plan::own_loopback : network_plan::cut;
            case network_access::allowlist:
                return private_view ? network_plan::own_loopback : network_plan::pinned;
        }
        std::unreachable();
    }
    bool has_own_loopback() const noexcept { return plan() == network_plan::own_loopback; }
    bool operator==(const policy&) const = default;
    void fields(auto& visit) {
        visit(uid, network, proxy_port, may_listen, readable, writable, private_view, reads_host, binds,
              account, maps_ids, max_tasks, image);
    }
};

// Soft and hard. A value above the server's own hard limit is lowered to that.
struct resource_limit {
    int resource = 0;
    std::uint64_t soft = 0;
    std::uint64_t hard = 0;

    static constexpr resource_limit fixed(int resource, std::uint64_t value) noexcept {
        return {resource, value, value};
    }
    void fields(auto& visit) { visit(resource, soft, hard); }
};

}  // namespace sbx::confine

#pragma once

#include "sbx/confine/landlock.hpp"
#include "sbx/confine/policy.hpp"

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::confine {

// Places that hold credentials on many hosts. The server's own directories are added to these.
std::vector<std::string> secret_places();

// Landlock rules that cover whole trees except for their hidden parts. Landlock cannot subtract, so
// a directory that contains a hidden path is granted entry by entry.
class tree_grants {
public:
    explicit tree_grants(std::span<const std::string> hidden) : hidden_{hidden} {}

    // A path that does not exist is left out.
    void add(const std::string& path, landlock::rights allowed);
    void copy_to(landlock::ruleset& rules) const;
    void close_descriptors();

    // Whether an entry has been added to, or replaced in, a directory that was granted entry by entry.
    bool is_stale() const;

private:
    struct split_directory {
        std::string path;
        timespec changed;
    };

    struct grant {
        std::string path;
        landlock::rights allowed;
        std::optional<landlock::rule> opened;  // Not kept if descriptors are scarce.
    };

    void remember(const std::string& path, sys::unique_fd file, landlock::rights allowed);

    std::span<const std::string> hidden_;
    std::vector<grant> grants_;
    std::vector<split_directory> split_;
};

// What every confined command may use. Opened once, since keepers inherit the descriptors.
tree_grants system_grants(const host_policy& host);

// The part of a sandbox's rules that does not depend on its paths; nothing if Landlock has no part in it.
std::optional<landlock::ruleset> common_rules(const host_policy& host, const policy& wanted,
                                              const tree_grants& system);

// The rest. In a private view, the view must have been built.
void add_own_rules(landlock::ruleset& rules, const host_policy& host, const policy& wanted);

}  // namespace sbx::confine

#pragma once

#include "sbx/files/root.hpp"
#include "sbx/sandbox/image_copy.hpp"
#include "sbx/sandbox/sandbox.hpp"
#include "sbx/sandbox/settings.hpp"

#include <chrono>
#include <map>
#include <memory>
#include <string>

namespace sbx::sandbox {

// One sandbox of a pool.
struct member {
    std::string id;
    std::string token;
    std::string account;  // What its commands call their user.
    uid_t uid = 0;        // 0 until it has one. With an image, the first of its ids.
    std::shared_ptr<const settings> chosen;
    std::chrono::system_clock::time_point created_at = std::chrono::system_clock::now();
    sys::file_time owns_files_since = sys::file_clock_now();
    std::shared_ptr<sandbox> box;
    std::shared_ptr<image_copy> image;

    const std::string& home() const noexcept { return box->root().trees[0].visible; }

    // Refuses a change that its confinement was not made for.
    void change_network(network_choice wanted);
};

using members = std::map<std::string, std::shared_ptr<member>, std::less<>>;

// What a pool gives to each of its members.
struct surroundings {
    process::supervisor& parent;
    egress_host& ways_out;
    const environment& passed;
};

// Turns a member's settings into its policy, its file root and its commands' profile.
std::shared_ptr<sandbox> assemble(const member& who, std::vector<files::tree> trees,
                                  const surroundings& host);
std::shared_ptr<sandbox> assemble_from_image(const member& who, const surroundings& host);

}  // namespace sbx::sandbox

#pragma once

#include "sbx/images/changes.hpp"
#include "sbx/images/store.hpp"
#include "sbx/sandbox/paging.hpp"
#include "sbx/sandbox/sandbox.hpp"

namespace sbx::sandbox {

// One sandbox's copy-on-write copy of an image: the layers that it started from, and those that it has
// written.
class image_copy {
public:
    // `extra` lies on top of `start`, and is left out of forks and snapshots.
    image_copy(images::store& store, images::settings config, images::layer_list start,
               images::layer_ptr extra = nullptr);

    const images::settings& config() const noexcept { return config_; }

    // Waits on the disk.
    void make_directories() const;

    confine::policy policy_for(uid_t first_id, std::string host_name) const;

    // Mounts it once, with no command. Returns a layer of what it lacked, such as its working directory; null
    // if it lacked nothing. Throws the reason if it cannot be mounted.
    task<images::layer_ptr> try_out(process::supervisor& parent, uid_t first_id) const;

    // Its files as they are now, as layers that nothing will change. If the sandbox is at rest, it hands its
    // upper directory over and gets a new one; otherwise that is copied.
    task<images::layer_list> freeze(sandbox& box);

    // `visit` runs on a worker. Returns the next page's cursor, if there is more.
    task<std::optional<std::string>> list_changes(sandbox& box, page_request page,
                                                  images::change_visitor visit) const;

private:
    images::layer_list stack_with(const images::layer_list& written, const images::layer_ptr& upper) const;
    bool is_upper_empty() const;
    task<> copy_into(sandbox& box, const images::layer& target, images::layer_list sources) const;
    task<images::layer_ptr> merged(sandbox& box, images::layer_list sources) const;
    task<> shorten_shared(sandbox& box);
    task<bool> hand_over_upper(sandbox& box, images::layer_ptr next);

    images::store& store_;
    images::settings config_;
    images::layer_list start_;
    images::layer_list written_;  // Its earlier upper directories.
    images::layer_list shared_;   // The same files as those two lists, for forks; perhaps in fewer layers.
    images::layer_ptr upper_;
    images::layer_ptr work_;
    io::mutex freezing_;
};

}  // namespace sbx::sandbox

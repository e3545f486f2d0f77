#pragma once

#include "sbx/images/image.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/fd.hpp"

#include <map>
#include <memory>

namespace sbx::images {

// Refuses to go on without the store, unlike its other failures.
struct newer_format : sys::failure {
    using failure::failure;
};

// The images on disk, in the format that docs/images.md describes. An image exists from the moment that its
// record does; a layer that no record names is garbage at the next start, so a crash needs no repair.
//
// The const members may wait on the disk, and are safe on any thread. The others, and letting go of a layer,
// are for one thread.
class store {
public:
    // Makes it if need be, locks it against other servers, and reads the records.
    explicit store(const std::string& path);

    // Whether a store would have to be made there. Throws if it holds anything but one of this format.
    static bool is_unused(const std::string& path);

    const std::string& path() const noexcept { return path_; }
    static std::string name_of(const layer& one) { return "layers/" + one.directory; }  // From `path()`.
    std::string path_of(const layer& one) const;

    // It has the mount points that an image may lack, and lies beneath all of its layers.
    const layer_ptr& skeleton() const noexcept { return skeleton_; }

    // By short name.
    const std::map<std::string, image_ptr>& all() const noexcept { return images_; }
    image_ptr remember(image_ptr written);  // Returns the one that it replaces, if any.
    void forget(const std::string& name);

    // Only a name so far.
    layer_ptr new_layer();
    layer_ptr new_derived_layer();  // Can be made again from others, and is kept apart from them.

    // Its top gets the owner and mode of `like`'s.
    void make_directory(const layer& fresh, const layer& like) const;

    // Null if there is none.
    layer_ptr find_layer(const std::string& digest);

    // Returns the layer to use: an earlier one, if it has the same digest.
    layer_ptr register_layer(layer_ptr unpacked);

    // The paths of layers that nothing uses any more.
    std::vector<std::string> take_garbage() { return std::exchange(*garbage_, {}); }

    // In this order. A record that has been changed is sure to survive a power cut only after the last.
    void sync_layers() const;
    void write_record(const image& one) const;
    void remove_record(const std::string& name) const;
    void sync_records() const;

private:
    layer_ptr own(layer value);
    void claim() const;
    void read_records();
    void make_skeleton();
    std::string record_path(const std::string& name) const;

    std::string path_;
    std::string layers_path_;
    std::string records_path_;
    sys::unique_fd lock_;
    std::shared_ptr<std::vector<std::string>> garbage_ = std::make_shared<std::vector<std::string>>();
    std::map<std::string, std::weak_ptr<layer>> by_digest_;
    std::map<std::string, image_ptr> images_;
    layer_ptr skeleton_ = std::make_shared<layer>(layer{.directory = "../skeleton"});
};

}  // namespace sbx::images

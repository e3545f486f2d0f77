#pragma once

#include "sbx/images/layer_scan.hpp"
#include "sbx/images/store.hpp"
#include "sbx/io/byte_source.hpp"
#include "sbx/sandbox/sandbox.hpp"
#include "sbx/sandbox/uids.hpp"

namespace sbx::sandbox {

struct image_options {
    uid_range ids = default_image_ids;
    environment pull_env;                  // What skopeo is given of the server's environment.
    std::vector<std::string> login_files;  // The first that exists is used.
};

// A host's images, and the work of adding and removing them.
class image_library {
public:
    image_library(process::supervisor& parent, images::store opened, image_options options);

    images::store& store() noexcept { return store_; }
    id_block_allocator& ids() noexcept { return ids_; }

    // Throws `not_found`.
    images::image_ptr find(std::string_view name) const;

    // These replace an image of the same name. A failure leaves nothing.
    task<images::image_ptr> add(std::string name, io::byte_source& archive);
    task<images::image_ptr> pull(std::string name, std::string source,
                                 std::function<void(std::string_view)> on_progress);

    // Throws what `pull` would, before it begins.
    static void check_pull(std::string_view name, std::string_view source);

    // As `add`, for layers that are in the store. `make` fills them in, with the settings.
    task<images::image_ptr> publish(std::string name, std::function<task<>(images::image&)> make);

    task<> remove(std::string name);

    // Removes the layers that nothing uses any more. If that fails, it is tried again later.
    task<> collect_garbage();

    // The present while an image is being made.
    io::deadline idle_since() const noexcept { return at_work_ > 0 ? io::clock::now() : idle_since_; }

private:
    task<images::image_ptr> make_and_record(std::string name,
                                            const std::function<task<>(images::image&)>& make);
    task<> scan(images::layer& one, const images::directory_times* unpacked);

    task<> add_into(images::image& made, io::byte_source& archive);
    task<> pull_into(images::image& made, const std::string& source,
                     const std::function<void(std::string_view)>& on_progress);
    task<bool> read_archive(images::image& made, std::string directory);
    task<images::layer_ptr> unpack(std::function<task<std::string_view>()> read_some,
                                   std::string_view claimed, images::directory_times& times);

    // Gives `work` a sandbox with the host's programs, which can change nothing but a new layer.
    task<images::layer_ptr> fill_new_layer(confine::network_access network,
                                           std::function<task<>(sandbox&, const images::layer&)> work);

    process::supervisor& parent_;
    images::store store_;
    image_options options_;
    id_block_allocator ids_;
    io::mutex changing_records_;
    std::size_t at_work_ = 0;
    io::deadline idle_since_{};
};

}  // namespace sbx::sandbox

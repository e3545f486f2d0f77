#pragma once

#include "sbx/sandbox/homes.hpp"
#include "sbx/sandbox/image_library.hpp"
#include "sbx/sandbox/member.hpp"
#include "sbx/sandbox/memory.hpp"

#include <expected>
#include <memory>
#include <vector>

namespace sbx::sandbox {

struct pool_options {
    std::size_t capacity = 64;
    uid_range uids;
    environment passed;  // Host variables that sandboxes inherit.
    settings defaults;
    std::optional<std::string> token_file;  // Canonical.
    image_options images;
};

// Many sandboxes on one host, each with a uid and a home, or with ids of its own and an image.
class pool {
public:
    pool(process::supervisor& parent, egress_host& ways_out, homes directory,
         std::expected<images::store, std::string> store, pool_options options);

    // Clears what a crash left, and tries what this host can enforce. Throws if it cannot confine at all.
    task<> open();

    // Makes as many as fit. If one fails, or the caller is cancelled, none is left.
    task<std::vector<std::shared_ptr<member>>> create(settings wanted, std::size_t count);

    // Each returns once no process and no file of theirs is left.
    task<> remove(std::shared_ptr<member> who, process::exit_reason why);
    task<std::size_t> remove(std::vector<std::shared_ptr<member>> doomed, process::exit_reason why);
    task<std::size_t> remove_all(process::exit_reason why);
    task<> close();

    task<> until_empty_for(io::clock::duration timeout);

    // Throws the reason if this host has none.
    image_library& library();

    task<images::image_ptr> snapshot(const member& who, std::string name);

    // `visit` runs on a worker. Returns the next page's cursor, if there is more.
    task<std::optional<std::string>> list_changes(const member& who, page_request page,
                                                  images::change_visitor visit);

    // Null if there is none.
    std::shared_ptr<member> find(std::string_view id) const;
    const members& all() const noexcept { return members_; }
    const pool_options& options() const noexcept { return options_; }
    const obstacles& unavailable() const noexcept { return unavailable_; }

private:
    using batch = std::vector<std::shared_ptr<member>>;

    task<> clear_leftovers();
    task<> open_library();
    path_policy path_context() const;

    task<> build(settings wanted, std::size_t count, batch& made);
    task<> build_one(member& who, const member* source, std::size_t batch_size);
    task<> build_from_image(member& who, const images::image& start, std::size_t batch_size);
    task<> make_proxy_layer(const images::image& start);
    static task<> copy_state(const member& who, images::image& into);
    task<> build_all(const batch& made, const member* source);
    task<> tear_down(std::shared_ptr<member> who, process::exit_reason why);
    task<> tear_down_all(batch doomed, process::exit_reason why);
    task<bool> remove_shared_leftovers(const member& who);
    task<> clean_up(member& who, process::exit_reason why);

    task<> evict_when_idle(std::shared_ptr<member> who);
    void release_places(std::size_t count);

    process::supervisor& parent_;
    egress_host& ways_out_;
    homes homes_;
    pool_options options_;
    uid_allocator uids_;
    obstacles unavailable_;
    std::optional<image_library> library_;
    members members_;
    memory_guard guard_{members_};
    std::size_t places_taken_ = 0;  // Counts those being made and being removed, too.
    io::deadline empty_since_;
    bool closed_ = false;
    io::event emptied_;
};

}  // namespace sbx::sandbox

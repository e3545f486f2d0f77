#include "sbx/images/store.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/images/record.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include <linux/magic.h>
#include <sys/file.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cstdio>

namespace sbx::images {
namespace {

constexpr int format_version = 1;
constexpr std::string_view draft_suffix = ".new";

void sync_directory(const std::string& path) {
    sys::check(::fsync(sys::open(sys::working_directory, path, O_RDONLY).raw()), "sync", path);
}

void write_whole(const std::string& path, std::string_view content) {
    const std::string draft = fmt::format("{}{}", path, draft_suffix);
    try {
        const sys::unique_fd file =
            sys::open(sys::working_directory, draft, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        sys::write_at(file, content, 0, path);
        sys::check(::fsync(file.raw()), "write", path);
        sys::check(std::rename(draft.c_str(), path.c_str()), "write", path);
    } catch (...) {
        ::unlink(draft.c_str());
        throw;
    }
}

std::string make_top(const std::string& path) {
    if (const std::string trimmed = path.substr(0, path.find_last_not_of('/')); trimmed.contains('/'))
        sys::make_directories(sys::parent_of(trimmed), 0711);  // The homes may come to lie there too.
    return sys::make_directories(path, S_IRWXU);
}

}  // namespace

store::store(const std::string& path)
    : path_{make_top(path)}, layers_path_{path_ + "/layers"}, records_path_{path_ + "/images"},
      lock_{sys::open(sys::working_directory, path_, O_RDONLY | O_DIRECTORY)} {
    if (struct statfs system{};
        ::fstatfs(lock_.raw(), &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC)
        sys::fail_invalid("it is on overlayfs; mount a volume there");
    if (::flock(lock_.raw(), LOCK_EX | LOCK_NB) < 0) sys::fail_invalid("it is in use by another server");
    claim();
    for (const std::string& part : {layers_path_, records_path_, path_ + "/derived"})
        sys::make_directories(part, S_IRWXU);
    read_records();
    make_skeleton();
    for (const std::string& name : sys::names_in(path_ + "/derived"))
        own({.directory = "../derived/" + name});
}

bool store::is_unused(const std::string& path) {
    const std::string marker = path + "/format";
    if (!sys::status_at(sys::working_directory, marker)) {
        for (const std::string& name : sys::names_in(path)) {
            if (name != "lost+found" && name != fmt::format("format{}", draft_suffix))
                sys::fail_invalid(
                    fmt::format("it is not a store, and not empty: it holds {}", text::quoted(name)));
        }
        return true;
    }
    const int version = text::parse_integer<int>(text::trim(sys::read_file(marker, 64))).value_or(0);
    if (version > format_version)
        throw newer_format{
            sys::cause::invalid,
            fmt::format("it has format {}, which is newer than this server's {}", version, format_version)};
    if (version != format_version) sys::fail_invalid(marker + " is damaged");
    return false;
}

void store::claim() const {
    const bool is_new = is_unused(path_);
    // Layers hold setuid programs of root's. A volume may come open to all.
    sys::check(::fchown(lock_.raw(), 0, 0), "set the owner of", path_);
    sys::check(::fchmod(lock_.raw(), S_IRWXU), "set the mode of", path_);
    if (!is_new) return;
    write_whole(path_ + "/format", fmt::format("{}\n", format_version));
    sync_directory(path_);
}

void store::read_records() {
    std::map<std::string, layer_ptr> named;
    for (const std::string& name : sys::names_in(records_path_)) {
        const std::string file = sys::join_path(records_path_, name);
        if (name.ends_with(draft_suffix)) {
            ::unlink(file.c_str());
            continue;
        }
        try {
            image one = from_record(sys::read_file(file, 16 << 20));
            if (file != record_path(one.name)) sys::fail_invalid("it is under another image's name");
            for (layer_ptr& part : one.layers) {
                sys::open(sys::working_directory, path_of(*part), O_PATH | O_DIRECTORY);
                layer_ptr& shared = named[part->directory];
                if (!shared) register_layer(shared = own(*part));
                part = shared;
            }
            remember(std::make_shared<const image>(std::move(one)));
        } catch (const std::exception& error) {
            // Going on would take its layers for garbage.
            sys::fail_invalid(fmt::format("{} is damaged; restore or remove it ({})", file, error.what()));
        }
    }
    for (const std::string& name : sys::names_in(layers_path_)) {
        if (!named.contains(name)) garbage_->push_back(sys::join_path(layers_path_, name));
    }
}

void store::make_skeleton() {
    const std::string top = path_of(*skeleton_);
    for (const char* name : {"dev", "etc", "proc", "sys"})
        sys::make_directories(sys::join_path(top, name), 0755);
    for (const char* name : {"hostname", "hosts", "resolv.conf"})
        sys::open(sys::working_directory, sys::join_path(top + "/etc", name), O_RDONLY | O_CREAT, 0644);
    if (::symlink("/proc/mounts", (top + "/etc/mtab").c_str()) < 0 && errno != EEXIST)
        sys::fail_with(errno, "make a link in", top);
}

std::string store::path_of(const layer& one) const {
    return sys::join_path(path_, name_of(one));
}

std::string store::record_path(const std::string& name) const {
    return fmt::format("{}/{}.json", records_path_, text::to_hex(auth::sha256(short_name(name))));
}

image_ptr store::remember(image_ptr written) {
    const std::string key = short_name(written->name);
    return std::exchange(images_[key], std::move(written));
}

void store::forget(const std::string& name) {
    images_.erase(short_name(name));
    std::erase_if(by_digest_, [](const auto& known) { return known.second.expired(); });
}

layer_ptr store::own(layer value) {
    return {new layer{std::move(value)}, [garbage = garbage_, layers = layers_path_](const layer* unused) {
                garbage->push_back(sys::join_path(layers, std::unique_ptr<const layer>{unused}->directory));
            }};
}

layer_ptr store::new_layer() {
    return own({.directory = sys::random_hex(16)});
}

layer_ptr store::new_derived_layer() {
    return own({.directory = "../derived/" + sys::random_hex(16)});
}

void store::make_directory(const layer& fresh, const layer& like) const {
    const std::string path = path_of(fresh);
    const auto model = sys::status_at(sys::working_directory, path_of(like));
    if (!model) sys::fail(sys::cause::internal, "the store has lost the layer " + path_of(like));
    sys::check(::mkdir(path.c_str(), 0755), "make the directory", path);
    if (model->st_uid == 0 && model->st_gid == 0 && model->st_mode == (S_IFDIR | 0755)) return;
    sys::check(::chown(path.c_str(), model->st_uid, model->st_gid), "set the owner of", path);
    sys::check(::chmod(path.c_str(), model->st_mode & 07777), "set the mode of", path);
}

layer_ptr store::find_layer(const std::string& digest) {
    const auto found = by_digest_.find(digest);
    return found == by_digest_.end() ? nullptr : found->second.lock();
}

layer_ptr store::register_layer(layer_ptr unpacked) {
    if (layer_ptr earlier = find_layer(unpacked->digest)) return earlier;
    if (!unpacked->digest.empty()) by_digest_[unpacked->digest] = unpacked;
    return unpacked;
}

void store::sync_layers() const {
    // A descriptor of its own, which reports only the errors that nobody has been told of.
    sys::check(::syncfs(sys::open(sys::working_directory, layers_path_, O_RDONLY).raw()), "sync", path_);
}

void store::write_record(const image& one) const {
    write_whole(record_path(one.name), to_record(one));
}

void store::remove_record(const std::string& name) const {
    if (::unlink(record_path(name).c_str()) < 0 && errno != ENOENT)
        sys::fail_with(errno, "delete the image", name);
}

void store::sync_records() const {
    sync_directory(records_path_);
}

}  // namespace sbx::images

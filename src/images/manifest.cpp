#include "sbx/images/manifest.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

namespace sbx::images {
namespace {

using nlohmann::json;

#if defined(__x86_64__)
constexpr std::string_view own_platform = "linux/amd64";
#else
constexpr std::string_view own_platform = "linux/arm64";
#endif
constexpr std::size_t max_document_bytes = 4 << 20;
constexpr int max_index_depth = 4;

[[noreturn]] void refuse_archive(std::string_view why) {
    sys::fail_invalid(fmt::format("cannot add the image: {}", why));
}

// By reference, because copying a value takes as much stack as it is deep.
const json& member_of(const json& object, const char* name) {
    static const json absent;
    const auto found = object.find(name);
    return found == object.end() ? absent : *found;
}

std::string text_of(const json& value) {
    std::string text = value.is_null() ? "" : value.get<std::string>();
    if (text.contains('\0')) refuse_archive("its settings hold a NUL byte");
    return text;
}

// What an index's entry or a configuration leaves unsaid is taken to fit.
std::string platform_of(const json& described) {
    const std::string system = text_of(member_of(described, "os"));
    const std::string processor = text_of(member_of(described, "architecture"));
    return fmt::format("{}/{}", system.empty() ? "linux" : system,
                       processor.empty() ? own_platform.substr(own_platform.find('/') + 1) : processor);
}

[[noreturn]] void refuse_platform(std::string_view platform) {
    refuse_archive(fmt::format("it is for the architecture {}, and this host is {}", text::quoted(platform),
                               own_platform));
}

[[noreturn]] void refuse_count(std::size_t images) {
    refuse_archive(fmt::format("the archive holds {} images; it must hold one", images));
}

std::string blob_path(const json& descriptor) {
    std::string path = "blobs/" + descriptor.at("digest").get<std::string>();
    std::ranges::replace(path, ':', '/');
    return path;
}

struct document {
    json value;
    std::string digest;
};

// A file that is named by a digest must have it.
document read_document(const unpacked_archive& archive, const std::string& path) {
    const std::string bytes = sys::read_at(archive.open(path), 0, max_document_bytes + 1, path);
    if (bytes.size() > max_document_bytes) refuse_archive(text::quoted(path) + " is larger than 4 MiB");
    const std::string digest = digest_of(bytes);
    std::string_view rest = std::string_view{path}.substr(path.find_last_of("/:") + 1);
    if (const std::string_view stem = text::take_until(rest, '.');
        stem.size() == 64 && !digest.ends_with(stem))
        refuse_archive(text::quoted(path) + " is damaged: it does not match its digest");
    json value = json::parse(bytes, nullptr, false);
    if (value.is_discarded()) refuse_archive(text::quoted(path) + " is damaged: it is not JSON");
    return {std::move(value), digest};
}

manifest read_configuration(const unpacked_archive& archive, const std::string& path,
                            const std::vector<std::string>& layer_paths) {
    const document described = read_document(archive, path);
    if (const std::string platform = platform_of(described.value); platform != own_platform)
        refuse_platform(platform);
    const json& config = member_of(described.value, "config");
    manifest found{.id = described.digest,
                   .config = {.user = text_of(member_of(config, "User")),
                              .working_directory = text_of(member_of(config, "WorkingDir"))}};
    const json& variables = member_of(config, "Env");
    if (!variables.is_array() && !variables.is_null()) refuse_archive("its Env is not a list");
    for (const json& variable : variables) found.config.env.push_back(text_of(variable));
    const json& digests = member_of(described.value.at("rootfs"), "diff_ids");
    if (digests.size() != layer_paths.size())
        refuse_archive("its manifest and its configuration list different layers");
    if (digests.empty() || digests.size() > max_archive_layers)
        refuse_archive(
            fmt::format("it has {} layers; it must have 1 to {}", digests.size(), max_archive_layers));
    for (std::size_t i = 0; i < digests.size(); ++i) found.layers.push_back({layer_paths[i], digests.at(i)});
    return found;
}

manifest read_docker(const unpacked_archive& archive) {
    const json images = read_document(archive, "manifest.json").value;
    if (images.size() != 1) refuse_count(images.size());
    std::vector<std::string> layer_paths;
    for (const json& path : member_of(images.at(0), "Layers")) layer_paths.push_back(path);
    return read_configuration(archive, images.at(0).at("Config"), layer_paths);
}

std::string choose_from_index(const json& index) {
    std::set<std::string> unlabelled;
    std::string other_platform;
    for (const json& entry : index.at("manifests")) {
        const json& platform = member_of(entry, "platform");
        if (platform.is_null()) {
            unlabelled.insert(blob_path(entry));
        } else if (platform_of(platform) == own_platform) {
            return blob_path(entry);
        } else if (other_platform.empty()) {
            other_platform = platform_of(platform);
        }
    }
    if (unlabelled.empty() && !other_platform.empty()) refuse_platform(other_platform);
    if (unlabelled.size() != 1) refuse_count(unlabelled.size());
    return *unlabelled.begin();
}

manifest read_oci(const unpacked_archive& archive) {
    json found = read_document(archive, "index.json").value;
    for (int depth = 0; depth < max_index_depth && found.contains("manifests"); ++depth)
        found = read_document(archive, choose_from_index(found)).value;
    std::vector<std::string> layer_paths;
    for (const json& descriptor : member_of(found, "layers")) layer_paths.push_back(blob_path(descriptor));
    return read_configuration(archive, blob_path(found.at("config")), layer_paths);
}

}  // namespace

unpacked_archive::unpacked_archive(const std::string& path)
    : root_{.kind = files::boundary::view,
            .view_top = std::make_shared<const sys::unique_fd>(
                sys::open(sys::working_directory, path, O_PATH | O_DIRECTORY | O_NOFOLLOW))} {}

sys::unique_fd unpacked_archive::open(const std::string& path) const try {
    sys::unique_fd file = files::open({root_, "/" + path}, O_RDONLY).file;
    if (!S_ISREG(sys::status_of(file).st_mode)) refuse_archive(text::quoted(path) + " is not a file");
    return file;
} catch (const sys::failure& error) {
    if (error.kind() != sys::cause::not_found) throw;
    refuse_archive("the archive lacks " + text::quoted(path));
}

std::optional<manifest> unpacked_archive::read_manifest() const try {
    const auto has = [&](const char* name) { return sys::status_at(*root_.view_top, name).has_value(); };
    if (std::ranges::any_of(std::array{"bin", "etc", "usr"}, has)) return std::nullopt;
    // Docker writes both, and its index may name platforms that it has left out.
    if (has("manifest.json")) return read_docker(*this);
    if (has("oci-layout") || (has("index.json") && has("blobs"))) return read_oci(*this);
    if (sys::read_entries(sys::open(*root_.view_top, ".", O_RDONLY)).empty())
        refuse_archive("the archive is empty");
    return std::nullopt;
} catch (const json::exception& error) {
    refuse_archive(fmt::format("its manifest or its configuration is damaged ({})", error.what()));
}

}  // namespace sbx::images

// How archives and registries become layers. The host's own tar and skopeo do the parsing, as the root of a
// user namespace that is nobody outside its one directory.
#include "sbx/auth/crypto.hpp"
#include "sbx/images/manifest.hpp"
#include "sbx/io/network.hpp"
#include "sbx/sandbox/image_library.hpp"
#include "sbx/sandbox/unpacking.hpp"
#include "sbx/sys/directory.hpp"

namespace sbx::sandbox {
namespace {

constexpr std::uint64_t max_tool_tasks = 1024;
constexpr std::string_view registry_scheme = "docker://";

// Devices are left out, and a file whose owner no sandbox has stays root's.
bool is_beyond_a_sandbox(std::string_view line) {
    return line.ends_with(": Cannot mknod: Operation not permitted") ||
           (line.contains(": Cannot change ownership to uid ") && line.ends_with(": Invalid argument"));
}

task<std::string_view> read_on(sys::fd_view file, std::uint64_t& offset, std::string& buffer) {
    constexpr std::size_t part_bytes = 512 << 10;
    co_await io::throw_if_cancelled();
    buffer =
        co_await io::offload([&] { return sys::read_at(file, offset, part_bytes, "a layer", part_bytes); });
    offset += buffer.size();
    co_return buffer;
}

// Docker, too, takes a registry on loopback without TLS.
bool is_on_loopback(std::string_view source) {
    std::string_view rest = source.substr(registry_scheme.size());
    std::string_view host = text::take_until(rest, '/');
    if (rest.empty()) return false;
    if (host.starts_with("[::1]")) return true;
    const std::string name{text::take_until(host, ':')};
    const auto address = io::parse_address(name);
    return name == "localhost" || (address && address->is_loopback());
}

std::string read_logins(const std::vector<std::string>& files) {
    for (const std::string& path : files) {
        if (sys::canonical_path(path)) return sys::read_file(path, 1 << 20);
    }
    return "{}";
}

task<> unpack_in(sandbox& box, const unpack_order& order, images::directory_times& times) {
    files::tar_filter filter{files::tar_filter::directories::as_they_are};
    filter.on_directory = [&times](const std::string& name, time_t modified) { times.note(name, modified); };
    const unpacked result = co_await run_tar(box, order, filter);
    if (result.complaint) fail_with_complaint(box, "unpack the image", *result.complaint);
    if (result.body_bytes == 0 && order.marker == end_marker::needed)
        sys::fail_invalid("the archive is empty: the request has no body");
}

task<> download(sandbox& box, std::string logins_path, const image_options& options,
                const std::string& source, const std::function<void(std::string_view)>& on_progress) {
    co_await io::offload([&] {
        sys::write_at(sys::open(sys::working_directory, logins_path, O_WRONLY | O_CREAT | O_EXCL, 0600),
                      read_logins(options.login_files), 0, logins_path);
    });
    tool skopeo{
        .argv = {"skopeo", "copy", "--authfile=logins.json", "--remove-signatures", "--retry-times=2"}};
    if (is_on_loopback(source)) skopeo.argv.emplace_back("--src-tls-verify=false");
    skopeo.argv.insert(skopeo.argv.end(), {source, "oci:image:pulled"});
    running copy = co_await run_tool(box, std::move(skopeo), {});
    std::string complaint;
    std::string line;
    while (const auto part = co_await copy.output.read()) {
        if (part->from != process::source::out) {
            complaint += part->bytes;
            complaint.erase(0, complaint.size() - std::min(complaint.size(), complaint_bytes));
            continue;
        }
        for (const char letter : part->bytes) {
            if (letter == '\n') on_progress(std::exchange(line, {}));
            if (letter != '\n' && line.size() < complaint_bytes) line += letter;
        }
    }
    if (copy.output.run().record().value().exit_code != 0)
        fail_with_complaint(box, "pull " + text::quoted(source), complaint);
}

}  // namespace

task<images::layer_ptr>
image_library::fill_new_layer(confine::network_access network,
                              std::function<task<>(sandbox&, const images::layer&)> work) {
    const images::layer_ptr made = store_.new_layer();
    const auto first_id = co_await io::offload([&] {
        store_.make_directory(*made, *store_.skeleton());
        return ids_.take();
    });
    if (!first_id) sys::fail(sys::cause::exhausted, "every id of SBX_IMAGE_ID_RANGE is in use");
    const std::string home = confine::private_home;
    confine::policy policy{.uid = *first_id,
                           .network = network,
                           .private_view = true,
                           .reads_host =
                               network == confine::network_access::all,  // Its settings can be anywhere.
                           .maps_ids = true,
                           .max_tasks = max_tool_tasks};
    policy.add_writable(store_.path_of(*made), home);
    profile base{
        .env = options_.pull_env, .directory = home, .umask = 0022, .identity = sys::identity::of(*first_id)};
    base.env.insert({{"HOME", home}, {"TMPDIR", home}});
    const auto box = std::make_shared<sandbox>(
        std::make_shared<process::keeper_slot>(parent_, std::move(policy), first_id), files::root{},
        std::move(base));
    std::exception_ptr failure;
    try {
        co_await work(*box, *made);
    } catch (...) {
        failure = std::current_exception();
    }
    co_await io::shielded(box->close(process::exit_reason::killed));
    ids_.give_back(*first_id);
    if (failure) std::rethrow_exception(failure);
    co_return made;
}

task<images::layer_ptr> image_library::unpack(std::function<task<std::string_view>()> read_some,
                                              std::string_view claimed, images::directory_times& times) {
    auth::sha256_stream hash;
    const unpack_order order{
        .tar = {.argv = {"tar", "-xpf", "-", "--blocking-factor=512", "--numeric-owner", "--xattrs",
                         "--xattrs-include=user.*", "--xattrs-include=security.capability"}},
        .read_some = std::move(read_some),
        .is_excused = is_beyond_a_sandbox,
        .on_plain_bytes = [&](std::string_view bytes) { hash.add(bytes); },
        // Some builders write none, and a digest tells as much.
        .marker = claimed.empty() ? end_marker::needed : end_marker::optional};
    const images::layer_ptr made =
        co_await fill_new_layer(confine::network_access::none, [&](sandbox& box, const images::layer&) {
            return unpack_in(box, order, times);
        });
    made->digest = images::digest_from(hash.finish());
    if (!claimed.empty() && made->digest != claimed)
        sys::fail_invalid(fmt::format("cannot add the image: a layer is damaged: its digest is {}, not {}",
                                      made->digest, text::quoted(claimed)));
    co_return made;
}

task<bool> image_library::read_archive(images::image& made, std::string directory) {
    const auto archive = co_await io::offload([&] { return images::unpacked_archive{directory}; });
    const auto described = co_await io::offload([&] { return archive.read_manifest(); });
    if (!described) co_return false;
    made.id = described->id;
    made.config = described->config;
    for (const images::packed_layer& packed : described->layers) {
        if (packed.digest.empty()) sys::fail_invalid("cannot add the image: a layer has no digest");
        images::layer_ptr one = store_.find_layer(packed.digest);
        if (!one) {
            const sys::unique_fd file = co_await io::offload([&] { return archive.open(packed.path); });
            std::uint64_t offset = 0;
            std::string buffer;
            images::directory_times times;
            one = co_await unpack([&] { return read_on(file, offset, buffer); }, packed.digest, times);
            co_await scan(*one, &times);
        }
        made.layers.push_back(store_.register_layer(std::move(one)));
    }
    co_return true;
}

task<> image_library::add_into(images::image& made, io::byte_source& archive) {
    images::directory_times times;
    // Only its contents tell whether it is a layer, or holds some.
    const images::layer_ptr whole = co_await unpack([&] { return archive.read_some(); }, {}, times);
    if (co_await read_archive(made, store_.path_of(*whole))) co_return;
    co_await scan(*whole, &times);
    made.id = images::digest_of(whole->digest);
    made.layers = {store_.register_layer(whole)};
}

task<> image_library::pull_into(images::image& made, const std::string& source,
                                const std::function<void(std::string_view)>& on_progress) {
    const images::layer_ptr whole =
        co_await fill_new_layer(confine::network_access::all, [&](sandbox& box, const images::layer& into) {
            return download(box, store_.path_of(into) + "/logins.json", options_, source, on_progress);
        });
    on_progress("Unpacking");
    if (!co_await read_archive(made, store_.path_of(*whole) + "/image"))
        sys::fail(sys::cause::internal, "skopeo has written no image");
}

task<images::image_ptr> image_library::add(std::string name, io::byte_source& archive) {
    return publish(std::move(name),
                   [this, &archive](images::image& made) { return add_into(made, archive); });
}

void image_library::check_pull(std::string_view name, std::string_view source) {
    images::short_name(name);
    if (!source.starts_with(registry_scheme) || source.contains('\0'))
        sys::fail_invalid(fmt::format(
            "the source must be in a registry, such as docker://python:3.12, not {}", text::quoted(source)));
}

task<images::image_ptr> image_library::pull(std::string name, std::string source,
                                            std::function<void(std::string_view)> on_progress) {
    check_pull(name, source);
    co_return co_await publish(std::move(name),
                               [&](images::image& made) { return pull_into(made, source, on_progress); });
}

}  // namespace sbx::sandbox

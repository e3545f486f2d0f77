#include "sbx/sandbox/tools.hpp"

#include "sbx/text/strings.hpp"

namespace sbx::sandbox {
namespace {

// Only GNU tar reads it. These warnings leave the result whole; `file-ignored` is about sockets. Without the
// last option, a member `bin/` would replace a link of that name.
constexpr const char* tar_options =
    "--warning=no-file-changed --warning=no-file-removed --warning=no-file-ignored --warning=no-timestamp "
    "--warning=no-unknown-keyword --keep-directory-symlink";

bool says_nothing(std::string_view line) {
    return line.starts_with("tar: Exiting with failure status") || line.starts_with("tar: Removing leading ");
}

}  // namespace

// Another owner's directory keeps its mode and times, and some volumes have none. The tools call that a
// failure.
bool is_about_metadata(std::string_view line) {
    if (line.starts_with("cp: preserving ") || line.starts_with("cp: failed to preserve ")) return true;
    return line.starts_with("tar: ") && line.ends_with(": Operation not permitted") &&
           (line.contains(": Cannot utime: ") || line.contains(": Cannot change mode to "));
}

task<running> run_tool(sandbox& box, tool wanted, process::run_options options) {
    const std::string name = wanted.argv.front();
    const auto path = box.base().env.find("PATH");
    exec_request request{.program = std::move(wanted.argv),
                         .cwd = std::move(wanted.directory),
                         .user = std::move(wanted.user),
                         .options = std::move(options),
                         .listed = false};
    request.env = {{"PATH", fmt::format("{}{}", keeper::system_path,
                                        path == box.base().env.end() ? "" : ":" + path->second)},
                   {"LC_ALL", "C"},
                   {"TAR_OPTIONS", fmt::format("{} {}", tar_options, wanted.gnu_tar_options)},
                   {"GZIP", ""}};
    try {
        co_return co_await box.run(std::move(request));
    } catch (const sys::failure& error) {
        if (error.kind() != sys::cause::cannot_start || error.error_number() != ENOENT) throw;
        const confine::policy& policy = box.keeper().policy();
        sys::fail_invalid(fmt::format("this needs a {} program {}: {}", name,
                                      policy.maps_ids && !policy.has_image() ? "on the host" : "in the image",
                                      error.what()));
    }
}

task<std::optional<std::string>> complaint_of(process::output_reader& output, excuse is_excused) {
    constexpr std::size_t max_line_bytes = 64 << 10;  // Beyond this: it is judged in parts.
    std::string complaint;
    std::string line;
    bool has_excuse = false;
    while (const auto part = co_await output.read()) {
        for (const char letter : part->bytes) {
            if (letter != '\n') line += letter;
            if (letter != '\n' && line.size() < max_line_bytes) continue;
            if (is_excused(line)) {
                has_excuse = true;
            } else if (!says_nothing(line)) {
                complaint += (line + '\n').substr(0, complaint_bytes - complaint.size());
            }
            line.clear();
        }
    }
    complaint += line.substr(0, complaint_bytes - complaint.size());
    const std::optional<int> status = output.run().record().value().exit_code;
    if (status == 0 || (status && has_excuse && complaint.empty())) co_return std::nullopt;
    co_return complaint;
}

void fail_with_complaint(const sandbox& box, std::string_view operation, std::string_view complaint) {
    box.require_open();
    const bool is_full = complaint.contains("o space left") || complaint.contains("uota exceeded") ||
                         complaint.contains("Wrote only");
    sys::fail(is_full ? sys::cause::no_space : sys::cause::invalid,
              fmt::format("cannot {}: {}", operation,
                          complaint.empty() ? "the program was killed" : text::trim(complaint)));
}

}  // namespace sbx::sandbox

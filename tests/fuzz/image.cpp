// The text that an image chooses: its manifests, its configuration and its accounts.

#include "sbx/images/accounts.hpp"
#include "sbx/images/manifest.hpp"
#include "sbx/images/record.hpp"
#include "sbx/text/strings.hpp"

#include "../unit/support/scratch.hpp"
#include "support/target.hpp"

#include <algorithm>

namespace sbx::test {
namespace {

void check_manifest(const scratch& disk, std::string_view name, std::string_view input) {
    disk.file(name, input);
    disk.file(sys::parent_of(name) + "/blobs/a/b",
              input);  // So that it can name itself as its configuration.
    const auto found =
        unless_refused([&] { return images::unpacked_archive{disk / sys::parent_of(name)}.read_manifest(); });
    if (!found) return;
    const images::manifest& described = found->value();
    require(described.layers.size() <= images::max_archive_layers);
    const images::image one{.config = described.config,
                            .layers = {std::make_shared<images::layer>(images::layer{"0", "", 0})}};
    const images::settings stored = images::from_record(images::to_record(one)).config;
    require(stored.env == described.config.env && stored.user == described.config.user);
}

void check_accounts(std::string_view input) {
    const std::string_view wanted = text::take_until(input, '\n');
    const images::account_files known{std::string{input}, std::string{input}};
    const auto user = unless_refused([&] { return images::find_account(known, wanted, 65536); });
    if (!user) return;
    require(user->ids.uid < 65536 && std::ranges::max(user->ids.groups) < 65536);
    require(user->home.starts_with('/') && !user->home.contains('\0'));
}

}  // namespace

void fuzz(std::string_view input) {
    static const scratch disk;
    check_manifest(disk, "docker/manifest.json", input);
    check_manifest(disk, "oci/index.json", input);
    check_accounts(input);
}

}  // namespace sbx::test

// Whose rights a command or a file operation has, and what that user sees.
#include "sbx/confine/privileges.hpp"
#include "sbx/files/operations.hpp"
#include "sbx/images/accounts.hpp"
#include "sbx/sandbox/sandbox.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::sandbox {
namespace {

std::string read_accounts(const files::root& view, std::string_view path) try {
    constexpr std::size_t max_bytes = 4 << 20;  // Beyond this: the rest is not read.
    return files::read({view, path}, 0, max_bytes, max_bytes).bytes;
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::exhausted) throw;
    return {};
}

}  // namespace

bool can_change_user() {
    using enum confine::capability;
    return confine::missing_capabilities({chown, setuid, setgid}).empty();
}

task<files::root> sandbox::view() {
    files::root seen = root_;
    if (!keeper_->policy().private_view) co_return seen;
    seen.kind = files::boundary::view;
    seen.view_top = co_await keeper_->view_root();
    if (seen.is_image) co_return seen;
    seen.hidden = keeper_->parent().host().hidden;
    seen.hidden.emplace_back("/dev");  // Commands may open a few devices there, and nothing else.
    co_return seen;
}

task<sys::account> sandbox::find_image_user(const std::string& name) {
    const files::root seen = co_await view();
    const uid_t first = keeper_->policy().uid;
    sys::account user;
    co_await work([&] {
        user = images::find_account({read_accounts(seen, "/etc/passwd"), read_accounts(seen, "/etc/group")},
                                    name, confine::ids_per_sandbox);
    });
    user.ids.uid += first;
    user.ids.gid += first;
    for (gid_t& group : user.ids.groups) group += first;
    co_return user;
}

task<sys::account> sandbox::find_user(const std::string& name) {
    if (root_.is_image) co_return co_await find_image_user(name);
    if (has_neighbours())
        sys::fail_invalid("'user' is for dedicated mode and image sandboxes; this sandbox has one uid");
    std::optional<sys::account> user;
    co_await work([&] { user = sys::find_account(name); });
    if (!user) sys::fail_invalid(fmt::format("user {} does not exist", text::quoted(name)));
    if (user->ids.uid != ::geteuid() && !can_change_user())
        sys::fail_invalid("'user' needs root: the server cannot become " + text::quoted(name));
    co_return *std::move(user);
}

task<> sandbox::learn_default_user() {
    const sys::account user = co_await find_image_user(base_.image_user.value_or(""));
    if (std::exchange(knows_default_user_, true)) co_return;
    base_.identity = user.ids;
    base_.env.emplace("HOME", user.home);
}

task<files::root> sandbox::files_as(std::optional<std::string> user) {
    if (!user && !knows_default_user_) co_await learn_default_user();
    files::root seen = co_await view();
    if (user) {
        const sys::account found = co_await find_user(*user);
        if (found.ids.uid != ::geteuid()) seen.user = found.ids;
        seen.user_name = std::move(user);
        seen.home = found.home;
    } else if (seen.is_image) {
        seen.user = base_.identity;
        seen.home = base_.env.at("HOME");
    }
    co_return seen;
}

}  // namespace sbx::sandbox

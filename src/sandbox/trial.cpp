#include "sbx/sandbox/trial.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/process/keeper_slot.hpp"
#include "sbx/sandbox/image_copy.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <boost/scope/scope_exit.hpp>

#include <unistd.h>

namespace sbx::sandbox {

task<> try_confinement(process::supervisor& parent, confine::policy sample) {
    const auto keeper = std::make_shared<process::keeper_slot>(parent, std::move(sample), std::nullopt);
    co_await keeper->verify();
    const bool is_visible = sys::read_stat(keeper->keeper_pid()).has_value();
    co_await keeper->close();
    if (!is_visible)
        sys::fail_invalid(
            "/proc hides the sandboxes' processes from the server; mount it without hidepid, or with gid=0");
}

task<std::string> obstacle_to(process::supervisor& parent, confine::policy sample) {
    try {
        co_await try_confinement(parent, std::move(sample));
    } catch (const sys::failure& error) {
        co_return error.what();
    }
    co_return "";
}

task<std::string> try_private_view(process::supervisor& parent) {
    const auto missing =
        confine::missing_capabilities({confine::capability::sys_admin, confine::capability::net_admin});
    if (!missing.empty()) co_return fmt::format("the server lacks {}", text::join(missing, " and "));
    co_return co_await obstacle_to(parent, {.private_view = true});
}

task<std::string> try_allowlist(process::supervisor& parent) {
    return obstacle_to(parent, {.network = confine::network_access::allowlist, .proxy_port = 1});
}

std::expected<images::store, std::string> open_store(const std::string& path) {
    using enum confine::capability;
    const auto missing =
        confine::missing_capabilities({sys_admin, net_admin, sys_ptrace, mknod, fsetid, setfcap});
    if (!missing.empty())
        return std::unexpected{fmt::format("the server lacks {}", text::join(missing, ", "))};
    const std::string own_ids = "/proc/self/uid_map";
    if (::access(own_ids.c_str(), F_OK) < 0) return std::unexpected{"this kernel has no user namespaces"};
    if (!sys::read_file(own_ids, 4096).contains(" 4294967295"))
        return std::unexpected{"the server is root only in a user namespace, as in a rootless container"};
    const auto explain = [&](const sys::failure& error) {
        return fmt::format("SBX_STORE_DIR {}: {}", text::quoted(path), error.what());
    };
    try {
        return images::store{path};
    } catch (const images::newer_format& error) {
        sys::fail_invalid(explain(error));
    } catch (const sys::failure& error) {
        return std::unexpected{explain(error)};
    }
}

task<std::string> try_images(process::supervisor& parent, images::store& store, uid_t first_id) try {
    const boost::scope::scope_exit tidy{[&parent] { parent.dismiss_image_helper(); }};
    co_await image_copy{store, {}, {}}.try_out(parent, first_id);
    co_return "";
} catch (const sys::failure& error) {
    co_return error.what();
}

}  // namespace sbx::sandbox

#pragma once

#include "sbx/sys/identity.hpp"

#include <string_view>

namespace sbx::images {

// The text of a sandbox's own /etc/passwd and /etc/group. libc never sees it.
struct account_files {
    std::string passwd;
    std::string group;
};

// Takes `user` or `user:group`, each a name or a number, as Docker does: a number needs no entry. Throws if a
// name has none, or an id is not below `id_count`.
sys::account find_account(const account_files& known, std::string_view wanted, uid_t id_count);

}  // namespace sbx::images

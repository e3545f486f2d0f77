#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sandbox/allowlist.hpp"

namespace sbx::sandbox {

struct network_choice {
    confine::network_access access = confine::network_access::all;
    allowlist allowed;       // Empty, but for `network_access::allowlist`.
    bool is_default = true;  // Of its kind of sandbox: nobody has chosen.
};

}  // namespace sbx::sandbox

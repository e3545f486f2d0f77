#pragma once

#include "sbx/sandbox/address_scope.hpp"

#include <memory>
#include <string>
#include <vector>

namespace sbx::sandbox {

// What a command asks the proxy for.
struct egress_target {
    std::string host;                   // In lower case, with no final dot and no brackets.
    std::optional<io::address> number;  // If it is an address, however it was spelled.
    std::uint16_t port = 0;

    // Takes `host:port`. With a default, the port may be missing.
    static egress_target parse(std::string_view authority, std::uint16_t default_port = 0);

    std::string shown() const;
};

enum class whose : std::uint8_t { the_hosts, anothers };

// The rules of docs/network.md.
class allowlist {
public:
    allowlist() = default;

    // Throws, and names the first rule that is not one.
    explicit allowlist(std::vector<std::string> rules);

    const std::vector<std::string>& as_given() const noexcept { return shared_->given; }

    // If not, no address of it can be allowed, and a name must not be looked up.
    bool may_allow(const egress_target& wanted) const;

    // `found` is its number, or an address that its name resolves to.
    bool allows(const egress_target& wanted, const io::address& found, whose owner) const;

private:
    enum class kind : std::uint8_t { anything, names_below, name, addresses };
    struct rule {
        kind what = kind::anything;
        std::string name;  // For `names_below`, it starts with a dot.
        address_range range;
        std::uint16_t port = 0;  // 0: any.
    };

    struct contents {
        std::vector<std::string> given;
        std::vector<rule> rules;
    };

    static rule parse_rule(std::string_view text);
    bool has_rule(kind what, const egress_target& wanted, const io::address& judged = {}) const;

    // Thousands of sandboxes may have copies.
    std::shared_ptr<const contents> shared_ = std::make_shared<contents>();
};

}  // namespace sbx::sandbox

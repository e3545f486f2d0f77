#include "sbx/sandbox/address_scope.hpp"

#include <algorithm>
#include <span>

namespace sbx::sandbox {
namespace {

namespace ip = io::asio::ip;

struct scoped_range {
    const char* first;
    unsigned prefix_bits;
    address_scope scope;
};

using enum address_scope;

// From IANA's registries of special-purpose addresses. The first that holds an address decides.
constexpr scoped_range scoped_ranges[] = {
    {"0.0.0.0", 8, local},  // Linux takes 0.0.0.0 for the loopback.
    {"127.0.0.0", 8, local},
    {"169.254.0.0", 16, local},
    {"224.0.0.0", 4, local},
    {"255.255.255.255", 32, local},
    {"168.63.129.16", 32, local},    // Azure's metadata,
    {"100.100.100.200", 32, local},  // Alibaba's,
    {"192.0.0.192", 32, local},      // Oracle's,
    {"fd00:ec2::254", 128, local},   // Amazon's
    {"fd20:ce::254", 128, local},    // and Google's.
    {"10.0.0.0", 8, private_network},
    {"100.64.0.0", 10, private_network},
    {"172.16.0.0", 12, private_network},
    {"192.0.0.0", 24, private_network},
    {"192.31.196.0", 24, private_network},
    {"192.52.193.0", 24, private_network},
    {"192.88.99.0", 24, private_network},
    {"192.168.0.0", 16, private_network},
    {"192.175.48.0", 24, private_network},
    {"198.18.0.0", 15, private_network},
    {"240.0.0.0", 4, private_network},
    {"0.0.0.0", 0, public_network},
    {"::", 127, local},
    {"fe80::", 10, local},
    {"ff00::", 8, local},
    {"2001::", 23, private_network},
    {"2620:4f:8000::", 48, private_network},
    {"2000::", 3, public_network},
};

struct embedding {
    const char* first;
    unsigned prefix_bits;  // The IPv4 address follows them.
};

// Mapped, translated, compatible, NAT64 and 6to4.
constexpr embedding embeddings[] = {
    {"::ffff:0:0", 96}, {"::ffff:0:0:0", 96}, {"::", 96}, {"64:ff9b::", 96}, {"2002::", 16}};

bool is_in(const auto& row, const io::address& one) {
    return address_range{ip::make_address(row.first), row.prefix_bits}.contains(one);
}

bool share_prefix(std::span<const unsigned char> left, std::span<const unsigned char> right, unsigned bits) {
    const std::size_t whole = bits / 8;
    return std::ranges::equal(left.first(whole), right.first(whole)) &&
           (bits % 8 == 0 || (left[whole] ^ right[whole]) >> (8 - (bits % 8)) == 0);
}

}  // namespace

bool address_range::contains(const io::address& one) const {
    if (one.is_v4() != first.is_v4()) return false;
    return one.is_v4() ? share_prefix(first.to_v4().to_bytes(), one.to_v4().to_bytes(), prefix_bits)
                       : share_prefix(first.to_v6().to_bytes(), one.to_v6().to_bytes(), prefix_bits);
}

io::address judged_as(const io::address& given) {
    if (given.is_v4()) return given;
    const ip::address_v6 plain{given.to_v6().to_bytes()};
    if (plain.is_loopback() || plain.is_unspecified()) return plain;
    for (const embedding& row : embeddings) {
        if (!is_in(row, plain)) continue;
        ip::address_v4::bytes_type inner{};
        std::ranges::copy_n(plain.to_bytes().begin() + (row.prefix_bits / 8), inner.size(), inner.begin());
        return ip::address_v4{inner};
    }
    return plain;
}

address_scope scope_of(const io::address& judged) {
    const auto* found =
        std::ranges::find_if(scoped_ranges, [&](const scoped_range& row) { return is_in(row, judged); });
    return found == std::end(scoped_ranges) ? private_network : found->scope;
}

}  // namespace sbx::sandbox

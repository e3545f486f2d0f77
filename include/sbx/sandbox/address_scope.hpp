#pragma once

#include "sbx/io/network.hpp"

namespace sbx::sandbox {

enum class address_scope : std::uint8_t {
    public_network,
    private_network,
    local,  // Loopback, link-local, multicast, and the clouds' metadata services.
};

// A CIDR block.
struct address_range {
    io::address first;
    unsigned prefix_bits = 0;

    bool contains(const io::address& one) const;
};

// The IPv4 address that an IPv6 one stands for, if any; otherwise that one, without its zone.
io::address judged_as(const io::address& given);

address_scope scope_of(const io::address& judged);

}  // namespace sbx::sandbox

#pragma once

#include <cstdint>

// The calling thread's first 32 capabilities, as bits; setting them drops the others. Safe in a vfork child.
namespace sbx::sys {

// None if they cannot be read.
std::uint32_t effective_capabilities() noexcept;

// These return -1 with errno on failure.
long set_capabilities(std::uint32_t bits) noexcept;

// A change of uid takes effective capabilities away. This makes all the permitted ones effective again.
long raise_capabilities() noexcept;

}  // namespace sbx::sys

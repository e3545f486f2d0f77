#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// From the kernel's random source.
namespace sbx::sys {

std::string random_hex(std::size_t digits);
std::uint64_t random_number();

}  // namespace sbx::sys

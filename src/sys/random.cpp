#include "sbx/sys/random.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/encoding.hpp"

#include <sys/random.h>

namespace sbx::sys {
namespace {

// Requests of up to 256 bytes are never cut short.
void fill(void* bytes, std::size_t size) {
    check(::getrandom(bytes, size, 0), "get random bytes");
}

}  // namespace

std::string random_hex(std::size_t digits) {
    std::string bytes(digits / 2, '\0');
    fill(bytes.data(), bytes.size());
    return text::to_hex(bytes);
}

std::uint64_t random_number() {
    std::uint64_t number = 0;
    fill(&number, sizeof number);
    return number;
}

}  // namespace sbx::sys

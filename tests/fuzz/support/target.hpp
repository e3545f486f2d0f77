#pragma once

#include "sbx/sys/failure.hpp"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <source_location>
#include <string_view>

namespace sbx::test {

// Each fuzzer defines this.
void fuzz(std::string_view input);

inline void require(bool holds, std::source_location where = std::source_location::current()) {
    if (holds) return;
    std::fprintf(stderr, "%s:%u: an invariant does not hold\n", where.file_name(), where.line());
    std::abort();
}

// Nothing if the input is refused. Any exception but a `failure` escapes, and is a finding.
auto unless_refused(const auto& action) -> std::optional<decltype(action())> {
    try {
        return action();
    } catch (const sys::failure& error) {
        require(*error.what() != '\0');
        return std::nullopt;
    }
}

}  // namespace sbx::test

// NOLINTNEXTLINE(misc-definitions-in-headers): each fuzzer is a program of one file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    sbx::test::fuzz({reinterpret_cast<const char*>(data), size});
    return 0;
}

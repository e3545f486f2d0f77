#pragma once

#include "sbx/api/json_fields.hpp"

#include <sys/resource.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::api {

struct limit_kind {
    std::string_view key;
    int resource;
    std::string_view setting;  // After `SANDBOX_RLIMIT_`.
    std::string_view ceiling;  // Likewise.
};

inline constexpr std::array<limit_kind, 5> limit_kinds{{
    {"fsize", RLIMIT_FSIZE, "FSIZE_BYTES", "FSIZE_MAX"},
    {"as", RLIMIT_AS, "AS_BYTES", "AS_MAX"},
    {"cpu", RLIMIT_CPU, "CPU_SECS", "CPU_MAX"},
    {"nproc", RLIMIT_NPROC, "NPROC", "NPROC_MAX"},
    {"nofile", RLIMIT_NOFILE, "NOFILE", "NOFILE_MAX"},
}};

// In the order of `limit_kinds`.
using limit_values = std::array<std::optional<std::uint64_t>, limit_kinds.size()>;
limit_values parse_limits(const std::optional<json_fields>& given);

enum class isolation : std::uint8_t { process, container };
std::optional<isolation> parse_isolation(std::string_view name) noexcept;
std::string_view name_of(isolation mode) noexcept;

// What a grant says.
struct claims {
    std::string payload;
    double expires = 0;
    std::optional<std::string> body_hash;
    std::optional<std::string> file_op_hash;
    std::optional<std::string> input_hash;
    limit_values limits;
    std::optional<isolation> isolated_by;
    std::optional<json_fields> fields;  // For the audit line. None when authentication is off.
};

// Throws `unauthorized` for a payload that is malformed, expired, or valid for too long.
claims parse_claims(std::string payload, double now, std::uint64_t ttl_seconds);

// The hashes that bind a grant to one request.
std::string exec_hash(const json_fields& body);
std::string file_operation_hash(std::string_view operation, const json_fields& body);

// The hashes of what those leave out.
std::string exec_input_hash(const json_fields& body);
std::string write_input_hash(const json_fields& body);

// A grant for one request. `extra_claims` is a JSON object, and wins.
std::string sign_request(std::string_view action, std::string_view request, std::string_view extra_claims,
                         std::uint64_t expires, std::string_view secret);

double unix_seconds_now() noexcept;

}  // namespace sbx::api

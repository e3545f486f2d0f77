#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sbx::sys {

// What kind of thing went wrong, as far as a client needs to tell them apart.
enum class cause : std::uint8_t {
    invalid,
    unauthorized,
    not_found,
    wrong_method,
    timed_out,
    conflict,
    too_large,
    head_too_large,
    cannot_start,
    unreachable,
    exhausted,
    no_space,
    sandbox_deleted,
    internal,   // A bug, or a failing disk.
    cancelled,  // Nobody is left to tell.
};

// Ends a request, or the start-up. The message names the operation, the operand and the reason.
class failure : public std::runtime_error {
public:
    failure(cause kind, const std::string& message, int error_number = 0)
        : std::runtime_error{message}, kind_{kind}, error_number_{error_number} {}
    cause kind() const noexcept { return kind_; }
    int error_number() const noexcept { return error_number_; }  // 0 if no errno fits.

private:
    cause kind_;
    int error_number_;
};

failure system_failure(int code, std::string_view operation, std::string_view operand = {});
std::string describe_errno(int code);

// Such as "ENOENT". Empty for 0, and for the few that no call of ours gives.
std::string_view errno_name(int code) noexcept;

// The exception being handled, whatever its type, as one that a client can be told.
failure current_failure();

[[noreturn]] void fail(cause kind, const std::string& message, int error_number = 0);
[[noreturn]] void fail_invalid(const std::string& message);
[[noreturn]] void fail_with(int code, std::string_view operation, std::string_view operand = {});

// Passes a system call's result through, or throws "cannot <operation> '<operand>': <errno>".
template <class Result>
Result check(Result result, std::string_view operation, std::string_view operand = {}) {
    if (result < 0) fail_with(errno, operation, operand);
    return result;
}

}  // namespace sbx::sys

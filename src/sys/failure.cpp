#include "sbx/sys/failure.hpp"

#include "sbx/text/strings.hpp"

#include <system_error>

namespace sbx::sys {
namespace {

cause cause_of(int code) noexcept {
    switch (code) {
        case ENOENT: return cause::not_found;
        case ENOSPC:
        case EDQUOT: return cause::no_space;
        case EMFILE:
        case ENFILE:
        case ENOMEM:
        case ENOBUFS:
        case EAGAIN:
        case ETOOMANYREFS: return cause::exhausted;
        default: return cause::invalid;
    }
}

}  // namespace

std::string describe_errno(int code) {
    // musl words these in ways that people do not search for.
    if (code == EMFILE) return "Too many open files";
    if (code == ELOOP) return "Too many levels of symbolic links";
    return std::generic_category().message(code);
}

failure system_failure(int code, std::string_view operation, std::string_view operand) {
    const std::string subject = operand.empty() ? "" : " " + text::quoted(operand);
    return {cause_of(code), text::cat("cannot ", operation, subject, ": ", describe_errno(code))};
}

failure current_failure() try { throw; } catch (const failure& error) {
    return error;
} catch (const std::bad_alloc&) {
    return {cause::exhausted, "the server is out of memory"};
} catch (const std::exception& error) {
    return {cause::exhausted, error.what()};
}

void fail(cause kind, const std::string& message) {
    throw failure{kind, message};
}

void fail_invalid(const std::string& message) {
    fail(cause::invalid, message);
}

void fail_with(int code, std::string_view operation, std::string_view operand) {
    throw system_failure(code, operation, operand);
}

}  // namespace sbx::sys

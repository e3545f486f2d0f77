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
        case EIO:
        case EUCLEAN:
        case EFAULT: return cause::internal;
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

std::string_view errno_name(int code) noexcept {
    // In the order of their numbers, from 1. musl has no `strerrorname_np`.
    std::string_view names = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM "
                             "EACCES EFAULT ENOTBLK EBUSY "
                             "EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG "
                             "ENOSPC ESPIPE EROFS EMLINK "
                             "EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP";
    for (int number = 1; !names.empty(); ++number) {
        if (const std::string_view name = text::take_until(names, ' '); number == code) return name;
    }
    switch (code) {
        case EOPNOTSUPP: return "EOPNOTSUPP";
        case ENOTCONN: return "ENOTCONN";
        case ESTALE: return "ESTALE";
        case EDQUOT: return "EDQUOT";
        default: return "";
    }
}

failure system_failure(int code, std::string_view operation, std::string_view operand) {
    const std::string subject = operand.empty() ? "" : " " + text::quoted(operand);
    return {cause_of(code), fmt::format("cannot {}{}: {}", operation, subject, describe_errno(code)), code};
}

failure current_failure() try { throw; } catch (const failure& error) {
    return error;
} catch (const std::bad_alloc&) {
    return {cause::exhausted, "the server is out of memory", ENOMEM};
} catch (const std::exception& error) {
    return {cause::internal, fmt::format("internal error: {}", error.what())};
}

void fail(cause kind, const std::string& message, int error_number) {
    throw failure{kind, message, error_number};
}

void fail_invalid(const std::string& message) {
    fail(cause::invalid, message);
}

void fail_with(int code, std::string_view operation, std::string_view operand) {
    throw system_failure(code, operation, operand);
}

}  // namespace sbx::sys

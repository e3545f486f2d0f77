#include "sbx/http/server.hpp"

#include <gtest/gtest.h>

#include <cstring>

namespace sbx::test {
namespace {

TEST(Errors, AnErrnoHasTheNameThatTheCLibraryGivesIt) {
    for (int code = 1; code < 130; ++code) {
        const std::string_view name = sys::errno_name(code);
        if (code <= ELOOP || !name.empty()) EXPECT_EQ(name, ::strerrorname_np(code));
    }
    EXPECT_EQ(sys::errno_name(0), "");
}

TEST(Errors, ABugsExceptionIsA500AndNoInvitationToRetry) {
    const auto status_of = [](const auto& thrown) {
        try {
            throw thrown;
        } catch (...) {
            return http::usual_error_for(sys::current_failure().kind()).status;
        }
    };
    EXPECT_EQ(status_of(std::out_of_range{"index"}), 500);
    EXPECT_EQ(status_of(std::bad_alloc{}), 503);
}

}  // namespace
}  // namespace sbx::test

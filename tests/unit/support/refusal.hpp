#pragma once

#include "sbx/sys/failure.hpp"

#include <gtest/gtest.h>

#include <string_view>

namespace sbx::test {

// Holds if `action` throws a failure of that kind, whose message has those words.
testing::AssertionResult is_refused(const auto& action, std::string_view words,
                                    sys::cause kind = sys::cause::invalid) {
    try {
        action();
    } catch (const sys::failure& error) {
        if (error.kind() == kind && std::string_view{error.what()}.contains(words))
            return testing::AssertionSuccess();
        return testing::AssertionFailure()
               << "refused with cause " << static_cast<int>(error.kind()) << ": " << error.what();
    }
    return testing::AssertionFailure() << "not refused";
}

}  // namespace sbx::test

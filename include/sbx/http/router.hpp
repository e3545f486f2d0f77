#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/http/target.hpp"

#include <span>
#include <string>
#include <string_view>

namespace sbx::http {

inline constexpr std::string_view any_method = "*";

struct endpoint {
    std::string_view method;
    std::string_view pattern;
};

// Looks for a request's route in one table after another.
class route_search {
public:
    explicit route_search(exchange& request) : request_{request} {}

    // A row is anything with an `endpoint` named `at`. Null if none has this path and method.
    template <class Row>
    const Row* find(std::span<const Row> rows, std::string_view path) {
        for (const Row& row : rows) {
            if (accepts(row.at, path)) return &row;
        }
        return nullptr;
    }

    // Throws `wrong_method` if some row had the path, and `not_found` otherwise.
    [[noreturn]] void give_up() const;

    captures found;

private:
    bool accepts(const endpoint& at, std::string_view path);

    exchange& request_;
    std::string allowed_;
};

}  // namespace sbx::http

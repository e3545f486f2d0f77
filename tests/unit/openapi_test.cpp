#include "sbx/api/grant/service.hpp"
#include "sbx/api/native/service.hpp"
#include "sbx/api/openapi.hpp"
#include "sbx/text/strings.hpp"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

namespace sbx::test {
namespace {

// One line for each method on each path, which also says whether it needs a credential.
using operations = std::set<std::string>;

constexpr std::string_view methods[] = {"get", "put", "post", "delete", "options", "head", "patch", "trace"};

std::string operation(std::string_view method, std::string_view path, bool is_open) {
    return fmt::format("{} {}{}", method, path, is_open ? " (open)" : "");
}

operations documented(std::string_view mode) {
    const auto document = nlohmann::json::parse(api::openapi_document(mode));
    operations found;
    for (const auto& [path, item] : document.at("paths").items()) {
        for (const std::string_view method : methods) {
            if (!item.contains(method)) continue;
            const auto security = item.at(method).value("security", document.at("security"));
            const bool is_open = security.empty() || security.at(0).empty();
            found.insert(operation(method, path, is_open));
        }
    }
    return found;
}

template <class Route>
void add(operations& served, std::span<const Route> table, std::string_view prefix = "") {
    for (const Route& row : table) {
        const std::size_t before = served.size();
        for (const std::string_view method : methods) {
            if (row.at.method != http::any_method && !text::equal_ignoring_case(row.at.method, method))
                continue;
            served.insert(operation(method, fmt::format("{}{}", prefix, row.at.pattern),
                                    row.allowed == decltype(row.allowed)::anyone));
        }
        EXPECT_GT(served.size(), before) << row.at.pattern << " is listed twice, or has an unknown method";
    }
}

void expect_documented(const operations& served, std::string_view mode) {
    const operations described = documented(mode);
    for (const std::string& line : served)
        EXPECT_TRUE(described.contains(line)) << "not documented: " << line;
    for (const std::string& line : described) EXPECT_TRUE(served.contains(line)) << "not served: " << line;
}

TEST(OpenApi, DescribesExactlyTheRoutesOfDedicatedMode) {
    operations served;
    add(served, api::server_routes());
    add(served, api::sandbox_routes(), "/v1");
    expect_documented(served, "dedicated");
}

TEST(OpenApi, DescribesExactlyTheRoutesOfPoolMode) {
    operations served;
    add(served, api::server_routes());
    add(served, api::pool_routes());
    add(served, api::sandbox_routes(), api::sandbox_pattern);
    expect_documented(served, "pool");
}

TEST(OpenApi, DescribesExactlyTheQueryParametersOfEachRoute) {
    const auto document = nlohmann::json::parse(api::openapi_document("dedicated"));
    for (const api::route& row : api::sandbox_routes()) {
        if (row.parameters == api::passed_on) continue;
        const auto& item = document.at("paths").at(fmt::format("/v1{}", row.at.pattern));
        const auto* method = std::ranges::find_if(
            methods, [&](auto one) { return text::equal_ignoring_case(one, row.at.method); });
        std::vector<std::string> described;
        for (const auto* holder : {&item, &item.at(*method)}) {
            for (auto parameter : holder->value("parameters", nlohmann::json::array())) {
                if (parameter.contains("$ref"))
                    parameter = document.at(
                        nlohmann::json::json_pointer{parameter.at("$ref").get<std::string>().substr(1)});
                if (parameter.at("in") == "query") described.push_back(parameter.at("name"));
            }
        }
        EXPECT_TRUE(std::ranges::is_permutation(described, text::split_list(row.parameters, ' ')))
            << row.at.pattern;
    }
}

TEST(OpenApi, DescribesExactlyTheRoutesOfGrantMode) {
    operations served;
    add(served, api::grant_routes());
    expect_documented(served, "grant");
}

}  // namespace
}  // namespace sbx::test

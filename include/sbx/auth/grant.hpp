#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// A grant is `<payload>.<signature>`. This file seals and opens them; what a payload says is the API's
// business.
namespace sbx::auth {

std::string seal_grant(std::string_view payload, std::string_view secret);

struct opened_grant {
    std::string payload;
    std::size_t secret_index = 0;
};

// Throws `unauthorized` unless one of the secrets signed it.
opened_grant open_grant(std::string_view grant, const std::vector<std::string>& secrets);

// Remembers, until each grant expires, what it was first used with.
class grant_pins {
public:
    // Throws `unauthorized` if the grant has expired, or was first used with something else.
    void pin(std::string_view payload, double expires, std::string_view used_with, double now);

private:
    std::map<std::pair<double, std::string>, std::string> pins_;  // The first to expire comes first.
};

}  // namespace sbx::auth

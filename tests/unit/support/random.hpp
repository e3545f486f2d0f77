#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::test {

// SplitMix64. The standard distributions differ between libraries, and a seed must mean one thing.
class dice {
public:
    explicit dice(std::uint64_t seed) : state_{seed} {}

    std::size_t below(std::size_t bound) {
        std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
        mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
        mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
        return (mixed ^ (mixed >> 31)) % bound;
    }

    const auto& pick(const auto& choices) { return choices[below(std::size(choices))]; }

    std::string bytes(std::size_t size) {
        std::string made(size, '\0');
        for (char& byte : made) byte = static_cast<char>(below(256));
        return made;
    }

    std::string joined(const auto& choices, std::size_t count) {
        std::string made;
        while (count-- > 0) made += pick(choices);
        return made;
    }

    std::vector<std::string_view> cut(std::string_view whole, std::size_t longest) {
        std::vector<std::string_view> parts;
        for (; !whole.empty(); whole.remove_prefix(parts.back().size()))
            parts.push_back(whole.substr(0, 1 + below(longest)));
        return parts;
    }

private:
    std::uint64_t state_;
};

}  // namespace sbx::test

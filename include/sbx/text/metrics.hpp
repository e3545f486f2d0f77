#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sbx::text {

// Counts by the value of one label. Values are the program's own words, never a user's.
class tally {
public:
    explicit tally(std::span<const std::string_view> known_values);
    tally(std::initializer_list<std::string_view> known_values) : tally{std::span{known_values}} {}
    void count(std::string_view value) { ++slot(value); }

private:
    friend class metrics_page;
    std::uint64_t& slot(std::string_view value);
    std::vector<std::pair<std::string, std::uint64_t>> counts_;
};

class duration_histogram {
public:
    void observe(std::chrono::microseconds duration) noexcept;

private:
    friend class metrics_page;
    static constexpr std::array<int, 14> bounds_ms{5,    10,   25,   50,    100,   250,   500,
                                                   1000, 2500, 5000, 10000, 30000, 60000, 600000};
    std::array<std::uint64_t, bounds_ms.size()> at_most_{};
    std::uint64_t count_ = 0;
    std::chrono::microseconds sum_{};
};

// Prometheus text, version 0.0.4.
class metrics_page {
public:
    static constexpr std::string_view content_type = "text/plain; version=0.0.4; charset=utf-8";

    void gauge(std::string_view name, std::string_view help, std::uint64_t value);
    void counter(std::string_view name, std::string_view help, std::string_view label, const tally& counts);
    void histogram(std::string_view name, std::string_view help, const duration_histogram& durations);
    const std::string& text() const noexcept { return text_; }

private:
    void describe(std::string_view name, std::string_view help, std::string_view type);
    std::string text_;
};

}  // namespace sbx::text

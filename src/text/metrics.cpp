#include "sbx/text/metrics.hpp"

#include "sbx/text/strings.hpp"

namespace sbx::text {
namespace {

std::string in_seconds(std::chrono::microseconds duration) {
    constexpr long million = 1'000'000;
    std::string text = fmt::format("{}.{:06}", duration.count() / million, duration.count() % million);
    text.resize(text.find_last_not_of('0') + 1);
    if (text.back() == '.') text.pop_back();
    return text;
}

}  // namespace

tally::tally(std::span<const std::string_view> known_values) {
    for (const std::string_view value : known_values) slot(value);
}

std::uint64_t& tally::slot(std::string_view value) {
    for (auto& [known, count] : counts_) {
        if (known == value) return count;
    }
    return counts_.emplace_back(value, 0).second;
}

void duration_histogram::observe(std::chrono::microseconds duration) noexcept {
    for (std::size_t i = 0; i < bounds_ms.size(); ++i) {
        if (duration <= std::chrono::milliseconds{bounds_ms[i]}) ++at_most_[i];
    }
    ++count_;
    sum_ += duration;
}

void metrics_page::describe(std::string_view name, std::string_view help, std::string_view type) {
    text_ += fmt::format("# HELP {} {}\n# TYPE {} {}\n", name, help, name, type);
}

void metrics_page::gauge(std::string_view name, std::string_view help, std::uint64_t value) {
    describe(name, help, "gauge");
    text_ += fmt::format("{} {}\n", name, value);
}

void metrics_page::counter(std::string_view name, std::string_view help, std::string_view label,
                           const tally& counts) {
    // Prometheus keeps the counter type for names that end in _total.
    describe(name, help, name.ends_with("_total") ? "counter" : "untyped");
    for (const auto& [value, count] : counts.counts_)
        text_ += fmt::format("{}{{{}=\"{}\"}} {}\n", name, label, value, count);
}

void metrics_page::histogram(std::string_view name, std::string_view help,
                             const duration_histogram& durations) {
    describe(name, help, "histogram");
    const auto bucket = [&](std::string_view bound, std::uint64_t count) {
        text_ += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, bound, count);
    };
    for (std::size_t i = 0; i < duration_histogram::bounds_ms.size(); ++i) {
        bucket(in_seconds(std::chrono::milliseconds{duration_histogram::bounds_ms[i]}),
               durations.at_most_[i]);
    }
    bucket("+Inf", durations.count_);
    text_ +=
        fmt::format("{}_sum {}\n{}_count {}\n", name, in_seconds(durations.sum_), name, durations.count_);
}

}  // namespace sbx::text

#include "sbx/sys/log.hpp"

#include "sbx/sys/directory.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/daily_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <ctime>

namespace sbx::log {
namespace {

struct level_name {
    std::string_view name;
    level ours;
    spdlog::level::level_enum theirs;
};

constexpr level_name levels[] = {
    {"debug", level::debug, spdlog::level::debug}, {"info", level::info, spdlog::level::info},
    {"warn", level::warn, spdlog::level::warn},    {"error", level::error, spdlog::level::err},
    {"off", level::off, spdlog::level::off},       {"trace", level::debug, spdlog::level::debug},
    {"warning", level::warn, spdlog::level::warn},
};

spdlog::level::level_enum translate(level severity) noexcept {
    return levels[std::to_underlying(severity)].theirs;
}

struct date_as_suffix {
    static std::string calc_filename(const std::string& base, const std::tm& now) {
        char date[16];
        return base + std::string(date, std::strftime(date, sizeof date, ".%Y-%m-%d", &now));
    }
};

spdlog::logger& logger() {
    static spdlog::logger instance{"sbx", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
    return instance;
}

}  // namespace

std::optional<level> parse_level(std::string_view name) {
    for (const level_name& known : levels) {
        if (text::equal_ignoring_case(name, known.name)) return known.ours;
    }
    return std::nullopt;
}

void configure(level threshold, const std::optional<std::string>& directory) {
    if (directory) {
        using daily_sink = spdlog::sinks::daily_file_sink<std::mutex, date_as_suffix>;
        logger().sinks().push_back(
            std::make_shared<daily_sink>(sys::join_path(*directory, "sandbox.log"), 0, 0));
        logger().flush_on(spdlog::level::debug);
    }
    logger().set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    logger().set_level(translate(threshold));
}

bool enabled(level severity) noexcept {
    return logger().should_log(translate(severity));
}

void write(level severity, std::string line) noexcept {
    std::ranges::replace_if(line, [](unsigned char c) { return c < 0x20 || c == 0x7F; }, '?');
    logger().log(translate(severity), spdlog::string_view_t{line});
}

}  // namespace sbx::log

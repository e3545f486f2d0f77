#include "sbx/sys/log.hpp"

#include "sbx/sys/directory.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/daily_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <list>
#include <thread>

namespace sbx::log {
namespace {

static_assert(std::to_underlying(level::debug) == spdlog::level::debug &&
              std::to_underlying(level::off) == spdlog::level::off);

spdlog::level::level_enum translate(level severity) noexcept {
    return static_cast<spdlog::level::level_enum>(severity);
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

// spdlog's own queue is allocated whole at the start, and cannot be flushed with a time limit.
struct {
    std::mutex mutex;
    std::condition_variable changed;
    std::list<std::tuple<spdlog::log_clock::time_point, level, std::string>> lines;
    std::size_t bytes = 0;
    std::size_t dropped = 0;
} queue;

void write_queued_lines() {
    for (std::unique_lock lock{queue.mutex};; queue.changed.notify_all()) {
        queue.changed.wait(lock, [] { return !queue.lines.empty(); });
        const auto& [time, severity, line] = queue.lines.front();
        const std::size_t dropped = std::exchange(queue.dropped, 0);
        lock.unlock();
        if (dropped > 0) logger().warn("{} log lines were dropped", dropped);
        logger().log(time, {}, translate(severity), line);
        lock.lock();
        queue.bytes -= line.size();
        queue.lines.pop_front();
    }
}

}  // namespace

std::optional<level> parse_level(std::string_view name) {
    using enum level;
    constexpr std::pair<std::string_view, level> levels[] = {
        {"trace", debug},  {"debug", debug}, {"info", info}, {"warn", warn},
        {"warning", warn}, {"error", error}, {"off", off}};
    for (const auto& [known, severity] : levels) {
        if (text::equal_ignoring_case(name, known)) return severity;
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
    std::thread{write_queued_lines}.detach();
}

void flush() {
    std::unique_lock lock{queue.mutex};
    queue.changed.wait_for(lock, std::chrono::seconds{1}, [] { return queue.lines.empty(); });
}

bool enabled(level severity) noexcept {
    return logger().should_log(translate(severity));
}

void write(level severity, std::string line) noexcept {
    constexpr std::size_t max_queued_bytes = 1 << 20;
    if (!enabled(severity)) return;
    std::ranges::replace_if(line, [](unsigned char c) { return c < 0x20 || c == 0x7F; }, '?');
    const std::scoped_lock lock{queue.mutex};
    ++queue.dropped;
    if (queue.bytes >= max_queued_bytes) return;
    try {
        queue.bytes +=
            std::get<2>(queue.lines.emplace_back(spdlog::log_clock::now(), severity, std::move(line))).size();
        --queue.dropped;
        queue.changed.notify_all();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been counted.
    }
}

}  // namespace sbx::log

#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::process {

enum class source : std::uint8_t { out, err, gap };

// A run of output, or of bytes that were dropped.
struct piece {
    source from;
    std::string_view bytes;  // Valid until the log next changes.
    std::uint64_t size;
    std::uint64_t end;  // The cursor after it.
};

class output_log;

// Bounds the output that all commands keep. Past it, those that keep the most give up their oldest.
class output_budget {
public:
    explicit output_budget(std::size_t limit) noexcept : limit_{limit} {}
    std::size_t limit() const noexcept { return limit_; }
    std::size_t used() const noexcept { return used_; }

private:
    friend class output_log;
    void enforce();

    std::size_t limit_;
    std::size_t used_ = 0;
    std::set<output_log*> logs_;
};

// A command's two streams in the order read. A cursor counts the bytes of both, dropped ones too.
class output_log {
public:
    static constexpr std::size_t kept_bytes = 1 << 20;

    // With no budget, it holds only what the lead reader has not taken yet.
    explicit output_log(output_budget* budget) noexcept : budget_{budget} {}
    output_log(const output_log&) = delete;
    output_log& operator=(const output_log&) = delete;
    ~output_log();

    bool keeps_output() const noexcept { return budget_ != nullptr; }
    std::uint64_t end() const noexcept { return end_; }

    void append(source from, std::string_view bytes);
    void append_gap(std::uint64_t size);
    std::optional<piece> read(std::uint64_t cursor) const;

    // Nothing after the lead reader's cursor is dropped.
    void set_lead(std::optional<std::uint64_t> cursor);
    std::uint64_t backlog() const noexcept { return end_ - lead_.value_or(end_); }

private:
    friend class output_budget;

    struct segment {
        source from;
        std::uint64_t end;
        std::string bytes;
    };

    void charge(const segment& part, int sign) noexcept;
    void bill() noexcept;
    std::size_t append_some(source from, std::string_view bytes);
    void push(segment part);
    void trim(std::size_t max_cost);

    output_budget* budget_;
    std::vector<segment> segments_;  // Those before `first_` have been dropped.
    std::size_t first_ = 0;
    std::uint64_t start_ = 0;
    std::uint64_t end_ = 0;
    std::size_t held_bytes_ = 0;
    std::size_t cost_ = 0;
    std::size_t billed_ = 0;
    std::optional<std::uint64_t> lead_;
};

}  // namespace sbx::process

#pragma once

#include "sbx/process/capture.hpp"
#include "sbx/process/input.hpp"
#include "sbx/process/keeper_slot.hpp"
#include "sbx/process/lifecycle.hpp"
#include "sbx/sys/failure.hpp"

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::process {

struct exit_record {
    exit_reason reason = exit_reason::exited;
    std::optional<int> exit_code;
    std::optional<int> signal;
    std::chrono::microseconds duration{};
    std::uint64_t cpu_ms = 0;
    std::uint64_t max_rss_kb = 0;
    std::uint64_t stdout_bytes = 0;
    std::uint64_t stderr_bytes = 0;
    bool truncated = false;

    std::int64_t duration_ms() const noexcept { return duration.count() / 1000; }
};

// How a command is fed, heard and stopped.
struct run_options {
    std::optional<io::clock::duration> timeout;
    io::clock::duration grace{};  // Between SIGTERM and SIGKILL.
    std::optional<std::string> input;
    std::shared_ptr<void> input_memory;  // Held until the command has read `input`.
    bool keep_stdin = false;
    bool expects_bulk_input = false;
    std::optional<terminal_size> terminal;
    bool merge_stderr = false;
    bool keep_output = false;
    bool kill_survivors = false;  // The sandbox is closed as soon as the output has ended.
    output_format format;
};

struct launch_order {
    keeper::spawn spawn;  // The command fills in the mark and the descriptors.
    std::vector<std::pair<int, sys::unique_fd>> extra_fds;  // In rising order.
    std::shared_ptr<const sys::unique_fd> image_root;       // For a terminal in an image sandbox.
};

[[noreturn]] void refuse_to_spawn(const keeper::spawn& wanted, sys::cause kind, std::string_view why,
                                  int error_number = 0);

// One run of a program, from the request to start it until its exit record.
class command : public std::enable_shared_from_this<command> {
public:
    command(std::shared_ptr<keeper_slot> keeper, run_options options);

    // Sets it going. `on_end` is called once, when it has finished or has failed to start.
    void start(launch_order order, std::function<void(const command&)> on_end);

    // Throws the reason if it could not start.
    task<> until_started();
    task<bool> until_finished(io::deadline until = io::never);

    bool has_text_output() const noexcept { return options_.format.is_text; }
    bool keeps_stdin() const noexcept { return options_.keep_stdin || options_.terminal; }
    bool has_started() const noexcept {
        return life_.current() != phase::starting && life_.current() != phase::failed;
    }
    bool is_running() const noexcept { return has_started() && !child_->exit && !record_; }
    bool failed_on_directory() const noexcept {
        return child_->start && child_->start->failed == keeper::step::directory;
    }
    const std::optional<exit_record>& record() const noexcept { return record_; }
    pid_t pid() const noexcept { return child_->visible_pid; }
    keeper::mark mark() const noexcept { return child_->mark; }

    // Begins to kill it and every descendant. The remark, if any, is added to its error output.
    void stop(exit_reason why, std::string remark = {});

    // The same, but returns once none is left. It also finds those that outlived a finished command.
    task<> kill(exit_reason why);

    // Begins that, for a client that has gone.
    void abandon() noexcept;

    // Records why it is about to be killed by other means.
    void expect_end(exit_reason why) noexcept;

    // Signals its process group. Returns false if it is not running.
    bool signal(int number) noexcept;

    const std::shared_ptr<capture>& output() const noexcept { return output_; }
    input& standard_input() noexcept { return input_; }

private:
    static task<> live(std::shared_ptr<command> self, launch_order order);
    static task<> feed(std::shared_ptr<command> self, std::shared_ptr<void> memory);
    std::shared_ptr<outgoing> connect(launch_order& order);
    task<> launch(launch_order order);
    task<> await_start();
    void withdraw();
    task<> await_exit(io::deadline until);
    task<> supervise();
    task<> await_last_output();
    task<> kill_tree();
    void finish();

    std::shared_ptr<keeper_slot> keeper_;
    run_options options_;
    std::shared_ptr<child> child_ = std::make_shared<child>();
    std::shared_ptr<capture> output_;
    input input_;
    large_pipe large_input_;
    std::function<void(const command&)> on_end_;
    lifecycle life_;
    std::optional<keeper::exit_status> killed_tree_;  // What it had used.
    std::string remark_;
    std::exception_ptr start_failure_;
    std::optional<exit_record> record_;
    io::event progressed_;
};

}  // namespace sbx::process

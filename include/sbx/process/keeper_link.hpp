#pragma once

#include "sbx/process/channel.hpp"
#include "sbx/process/child.hpp"
#include "sbx/process/supervisor.hpp"

#include <list>
#include <map>
#include <memory>

namespace sbx::process {

// The server's side of one keeper process, from its start to its end.
class keeper_link {
public:
    // `on_end` is called once, when the keeper's socket closes; `on_listener` if it hands one over.
    keeper_link(supervisor& parent, const confine::policy& wanted, io::event& changed,
                std::function<void()> on_end, std::function<void(sys::unique_fd)> on_listener);
    ~keeper_link();

    bool is_ready() const noexcept { return pid_ != 0; }
    bool has_ended() const noexcept { return ended_; }
    pid_t pid() const noexcept { return pid_; }
    const std::shared_ptr<const sys::unique_fd>& view_root() const noexcept { return view_root_; }
    const std::exception_ptr& refusal() const noexcept { return refusal_; }

    // Whether anything that it started, or is about to start, may be alive.
    bool has_processes() const noexcept { return has_descendants_ || !children_.empty(); }
    io::deadline empty_since() const noexcept { return empty_since_; }

    // The descriptors are closed once the child is born; until then the request can be sent again.
    void spawn(const std::shared_ptr<child>& wanted, const std::shared_ptr<outgoing>& request);

    // The answer is an empty descriptor if the keeper could not make one.
    using socket_answer = std::shared_ptr<std::optional<sys::unique_fd>>;
    socket_answer ask_for_socket(int family);

    void ask_about_memory();
    const std::optional<keeper::memory_inspected>& memory_answer() const noexcept { return memory_answer_; }

    std::shared_ptr<const sys::unique_fd> take_view_root() noexcept { return std::move(view_root_); }

    void read_reports() { channel_.receive(); }

    // Tells it to kill what is left, and exit.
    void dismiss() { channel_.stop_sending(); }

private:
    struct pending_child {
        std::weak_ptr<child> state;
        std::shared_ptr<outgoing> request;
    };

    void receive(keeper::packet& received);
    void handle(const keeper::ready& news, keeper::packet& received);
    void handle(const keeper::refused& news, keeper::packet& received);
    void handle(const keeper::born& news, keeper::packet& received);
    void handle(const keeper::started& news, keeper::packet& received);
    void handle(const keeper::reaped& news, keeper::packet& received);
    void handle(const keeper::socket_opened& news, keeper::packet& received);
    void handle(const keeper::memory_inspected& news, keeper::packet& received);
    void update(keeper::mark id, const std::function<void(child&)>& change);
    void end();

    supervisor& parent_;
    io::event& changed_;
    std::function<void()> on_end_;
    std::function<void(sys::unique_fd)> on_listener_;
    channel channel_;
    std::map<keeper::mark, pending_child> children_;
    std::weak_ptr<child> latest_;
    std::list<socket_answer> socket_answers_;
    std::optional<keeper::memory_inspected> memory_answer_;
    int memory_questions_ = 0;  // Not answered yet.
    std::shared_ptr<const sys::unique_fd> view_root_;
    std::exception_ptr refusal_;
    pid_t pid_ = 0;
    bool has_descendants_ = false;
    bool ended_ = false;
    io::deadline empty_since_{};
};

}  // namespace sbx::process

#include "sbx/process/keeper_link.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/keeper/wire.hpp"

#include <csignal>

namespace sbx::process {

keeper_link::keeper_link(supervisor& parent, const confine::policy& wanted, io::event& changed,
                         std::function<void()> on_end, std::function<void(sys::unique_fd)> on_listener)
    : parent_{parent}, changed_{changed}, on_end_{std::move(on_end)}, on_listener_{std::move(on_listener)},
      channel_{parent.start_keeper(wanted), [this](keeper::packet& received) { receive(received); },
               [this] { end(); }} {}

keeper_link::~keeper_link() {
    if (!ended_) parent_.keeper_pids.erase(pid_);
    // Whoever lets go of an overlay last waits while the kernel frees all that it has cached.
    if (view_root_) io::release_on_worker(std::const_pointer_cast<sys::unique_fd>(take_view_root()));
}

void keeper_link::spawn(const std::shared_ptr<child>& wanted, const std::shared_ptr<outgoing>& request) {
    if (const auto previous = std::exchange(latest_, wanted).lock()) previous->is_alone = false;
    wanted->is_alone = !has_processes();
    children_[wanted->mark] = {wanted, request};
    request->on_failure = [this, id = wanted->mark](const std::exception_ptr& reason) {
        update(id, [&](child& state) { state.refusal = reason; });
        children_.erase(id);
    };
    channel_.send(request);
}

keeper_link::socket_answer keeper_link::ask_for_socket(int family) {
    channel_.send(
        std::make_shared<outgoing>(keeper::wire::encode(keeper::request{keeper::open_socket{family}})));
    return socket_answers_.emplace_back(std::make_shared<std::optional<sys::unique_fd>>());
}

void keeper_link::ask_about_memory() {
    channel_.send(
        std::make_shared<outgoing>(keeper::wire::encode(keeper::request{keeper::inspect_memory{}})));
    memory_answer_.reset();
    ++memory_questions_;
}

void keeper_link::receive(keeper::packet& received) {
    std::visit([&](const auto& news) { handle(news, received); },
               keeper::wire::decode<keeper::report>(received.bytes));
    changed_.notify();
}

void keeper_link::update(keeper::mark id, const std::function<void(child&)>& change) {
    const auto found = children_.find(id);
    if (const auto state = found == children_.end() ? nullptr : found->second.state.lock()) {
        change(*state);
        state->changed.notify();
    }
}

void keeper_link::handle(const keeper::ready& /*news*/, keeper::packet& received) {
    pid_ = received.sender;
    if (!received.fds.empty())
        view_root_ = std::make_shared<const sys::unique_fd>(std::move(received.fds[0]));
    parent_.keeper_pids.insert(pid_);
    if (received.fds.size() > 1) on_listener_(std::move(received.fds[1]));
}

void keeper_link::handle(const keeper::refused& news, keeper::packet& /*received*/) {
    refusal_ = std::make_exception_ptr(sys::failure{sys::cause::exhausted, news.reason});
}

void keeper_link::handle(const keeper::born& news, keeper::packet& received) {
    has_descendants_ = true;
    // gVisor, which has no private views, gives 0 for a sender that has been reaped already.
    const pid_t pid = received.sender != 0 ? received.sender : news.pid;
    pending_child& pending = children_[news.id];
    if (pending.request) std::exchange(pending.request, nullptr)->fds.clear();
    if (const auto state = pending.state.lock()) {
        state->host_pid = pid;
        state->visible_pid = news.pid;
        state->handle = sys::process_handle{pid};
        parent_.children[state->host_pid] = state;
        if (state->start) state->changed.notify();
    } else {
        // Its client was told long ago that it had not started.
        sys::process_handle{pid}.signal_group(SIGKILL);
    }
}

void keeper_link::handle(const keeper::started& news, keeper::packet& /*received*/) {
    update(news.id, [&](child& state) { state.start = news; });
    if (news.failed != keeper::step::none) children_.erase(news.id);
}

void keeper_link::handle(const keeper::reaped& news, keeper::packet& /*received*/) {
    for (const keeper::exited& command : news.commands) {
        update(command.id, [&](child& state) { state.exit = command.how; });
        children_.erase(command.id);
    }
    has_descendants_ = !news.nothing_left;
    if (news.nothing_left) empty_since_ = io::clock::now();
}

void keeper_link::handle(const keeper::socket_opened& /*news*/, keeper::packet& received) {
    if (socket_answers_.empty()) return;
    *socket_answers_.front() = received.fds.empty() ? sys::unique_fd{} : std::move(received.fds[0]);
    socket_answers_.pop_front();
}

void keeper_link::handle(const keeper::memory_inspected& news, keeper::packet& /*received*/) {
    if (--memory_questions_ == 0) memory_answer_ = news;
}

void keeper_link::end() {
    ended_ = true;
    if (const auto last = latest_.lock()) last->is_alone = false;
    parent_.keeper_pids.erase(pid_);
    for (const auto& [id, pending] : children_) {
        update(id, [&](child& state) {
            state.keeper_lost = true;
            if (state.host_pid == 0) state.refusal = refusal_;
        });
    }
    children_.clear();
    changed_.notify();
    on_end_();
}

}  // namespace sbx::process

#include "sbx/keeper/keeper.hpp"

#include "sbx/keeper/children.hpp"
#include "sbx/keeper/launch.hpp"
#include "sbx/keeper/packet.hpp"
#include "sbx/keeper/wire.hpp"
#include "sbx/sys/process_tree.hpp"
#include "sbx/sys/socket.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

namespace sbx::keeper {
namespace {

class keeper {
public:
    keeper(sys::fd_view server, const confine::confinement& confined)
        : server_{server}, confined_{confined} {}

    void serve() {
        if (::getpid() == 1) {
            const sys::unique_fd root = sys::open(sys::working_directory, "/", O_PATH);
            const sys::fd_view carried[] = {root, confined_.proxy_listener};
            tell(ready{}, {carried, confined_.proxy_listener ? 2U : 1U});
        } else {
            tell(ready{});
        }
        const auto& guard = confined_.guard;
        const auto& pinner = confined_.pinner;
        const sys::fd_view calls = guard ? guard->calls() : pinner ? pinner->calls() : sys::fd_view{-1};
        for (packet received;; received = {}) {
            const wake_up woken = wait_for_work(server_, child_signals_, -1, calls);
            if (woken.guarded_call && guard) guard->answer_one();
            if (woken.guarded_call && pinner) pinner->answer_one();
            if (woken.child) reap();
            if (!woken.message) continue;
            if (receive_packet(server_, received) == delivery::closed) return;
            std::visit([&](const auto& wanted) { handle(wanted, received); },
                       wire::decode<request>(received.bytes));
        }
    }

    void kill_what_is_left() {
        constexpr int patience_ms = 20;
        sys::process_tree descendants{{::getpid()}, sys::process_tree::every_child};
        while (has_children_) {
            if (confined_.around_commands) {
                confined_.around_commands->kill_everything_inside();
            } else {
                descendants.signal(SIGKILL);
            }
            wait_for_work({-1}, child_signals_, patience_ms);
            reap();
        }
    }

private:
    void tell(const report& news, std::span<const sys::fd_view> fds = {}) {
        send_packet(server_, wire::encode(news), fds);
    }

    void handle(const spawn& wanted, packet& received) {
        const launched child = launch(wanted, received.fds, confined_, server_);
        received.fds.clear();
        has_children_ = has_children_ || child.pid > 0;
        if (child.outcome.failed == step::none) commands_[child.pid] = wanted.id;
        tell(child.outcome);
        if (!has_children_) tell(reaped{.nothing_left = true});
    }

    void handle(const open_socket& wanted, packet& /*received*/) {
        const sys::unique_fd socket = sys::try_stream_socket(wanted.family);
        const sys::fd_view view = socket;
        tell(socket_opened{}, {&view, socket ? 1U : 0U});
    }

    void handle(const inspect_memory& /*wanted*/, packet& /*received*/) {
        tell(memory_inspected{!confined_.image || confined_.image->holds_data_in_memory()});
    }

    void reap() {
        constexpr std::size_t max_per_message = 256;
        reaped news;
        has_children_ = reap_children(on_stop::leave_it, [&](pid_t pid, const exit_status& how) {
            // A command that asked to be traced by its parent stops here, and is not over.
            if (WIFSTOPPED(how.status)) return;
            if (const auto command = commands_.extract(pid)) news.commands.push_back({command.mapped(), how});
            if (news.commands.size() == max_per_message) tell(std::exchange(news, {}));
        });
        news.nothing_left = !has_children_;
        if (news.nothing_left || !news.commands.empty()) tell(news);
    }

    sys::fd_view server_;
    // Not the helper's: under gVisor an inherited one goes on reading the helper's signals.
    sys::unique_fd child_signals_ = watch_children();
    const confine::confinement& confined_;
    std::map<pid_t, mark> commands_;
    bool has_children_ = false;
};

}  // namespace

void keep(sys::fd_view server, const confine::confinement& confined) {
    adopt_orphans();
    keeper self{server, confined};
    self.serve();
    self.kill_what_is_left();
}

}  // namespace sbx::keeper

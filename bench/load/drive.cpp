#include "drive.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "answer_reader.hpp"
#include "system.hpp"

namespace load {
namespace {

constexpr int silence_limit_ms = 120'000;
constexpr std::size_t switching_protocols = 101;

struct exchange {
    std::string text;
    off_t payload_offset = 0;
    std::size_t payload_left = 0;
    std::int64_t start_ns = 0;
    std::int64_t end_ns = 0;
    answer got;
};

struct client {
    std::size_t key = 0;
    descriptor socket;
    bool upgraded = false;
    bool awaits_room = false;
    std::size_t current = 0;
    std::string_view unsent;
    answer_reader reader{0};
};

std::vector<exchange> read_plan(std::istream& input) {
    std::vector<exchange> plan;
    for (std::size_t size = 0; input >> size;) {
        exchange& next = plan.emplace_back();
        input >> next.payload_offset >> next.payload_left;
        next.text.resize(size);
        input.ignore().read(next.text.data(), static_cast<std::streamsize>(size));
        if (!input) throw std::runtime_error{"a request is cut short"};
    }
    return plan;
}

void fill_in(std::string& text, std::string_view mark, std::string_view value) {
    const std::size_t at = text.find(mark);
    if (at != std::string::npos) text.replace(at, mark.size(), value);
}

class driver {
public:
    driver(const drive_settings& settings, std::span<exchange> plan)
        : settings_{settings}, plan_{plan},
          payload_{::open(settings.payload.c_str(), O_RDONLY | O_CLOEXEC), "open the payload"},
          clients_(std::min(settings.clients, plan.size() / settings.steps)) {}

    void run() {
        for (std::size_t key = 0; key < clients_.size(); ++key) {
            clients_[key].key = key;
            if (!settings_.connection_per_job) connect(clients_[key]);
        }
        for (client& each : clients_) take_job(each);

        std::array<epoll_event, 64> room{};
        while (finished_ < plan_.size()) {
            const auto events = poller_.wait(room, silence_limit_ms);
            if (events.empty()) throw std::runtime_error{"the server stopped answering"};
            for (const epoll_event& event : events) {
                client& ready = clients_[event.data.u64];
                if ((event.events & EPOLLOUT) != 0) send_more(ready);
                if (event.events != EPOLLOUT) receive(ready);
            }
        }
    }

private:
    void connect(client& who) {
        auto socket = connect_to(settings_.server);
        if (!socket) throw std::runtime_error{"the server refused a connection"};
        checked(::fcntl(socket->get(), F_SETFL, O_NONBLOCK), "set O_NONBLOCK");
        who.socket = std::move(*socket);
        who.upgraded = false;
        who.awaits_room = false;
        poller_.add(who.socket, who.key);
    }

    void take_job(client& who) {
        const bool none_left = next_job_ == plan_.size();
        if (none_left || settings_.connection_per_job) who.socket = {};
        if (none_left) return;
        who.current = std::exchange(next_job_, next_job_ + settings_.steps);
        begin(who);
    }

    void begin(client& who) {
        exchange& now = plan_[who.current];
        if (const std::size_t step = who.current % settings_.steps; step != 0) {
            const std::string& first = plan_[who.current - step].got.kept;
            fill_in(now.text, "@id@", text_after(first, R"("id":")", "\""));
            fill_in(now.text, "@token@", text_after(first, R"("token":")", "\""));
        }
        now.start_ns = now_ns();
        if (!who.socket.is_open()) connect(who);
        who.unsent = now.text;
        who.reader = answer_reader{settings_.keep_bytes};
        if (who.upgraded) who.reader.expect_echo(now.text.size() + now.payload_left);
        send_more(who);
    }

    /// A send that fails just stops: a full socket is tried again, and `receive` sees a broken one.
    void send_more(client& who) {
        exchange& now = plan_[who.current];
        if (!who.unsent.empty()) {
            const int flags = now.payload_left > 0 ? MSG_MORE : 0;
            const ssize_t sent = ::send(who.socket.get(), who.unsent.data(), who.unsent.size(), flags);
            if (sent > 0) who.unsent.remove_prefix(static_cast<std::size_t>(sent));
        }
        if (who.unsent.empty() && now.payload_left > 0) {
            const ssize_t sent =
                ::sendfile(who.socket.get(), payload_.get(), &now.payload_offset, now.payload_left);
            if (sent == 0) throw std::runtime_error{"the payload is too short"};
            if (sent > 0) now.payload_left -= static_cast<std::size_t>(sent);
        }
        const bool more = !who.unsent.empty() || now.payload_left > 0;
        if (std::exchange(who.awaits_room, more) != more) {
            poller_.change(who.socket, who.key, more ? EPOLLIN | EPOLLOUT : EPOLLIN);
        }
    }

    void receive(client& who) {
        const ssize_t got = ::recv(who.socket.get(), block_.data(), block_.size(), 0);
        if (got < 0 && errno == EAGAIN) return;
        if (got <= 0) {
            finish(who, {.status = 0, .body_bytes = 0, .kept = {}, .closes = true});
        } else if (who.reader.feed({block_.data(), static_cast<std::size_t>(got)})) {
            finish(who, who.reader.take());
        }
    }

    void finish(client& who, answer got) {
        exchange& now = plan_[who.current];
        now.end_ns = now_ns();
        if (got.status == switching_protocols) who.upgraded = true;
        if (got.closes || who.awaits_room) who.socket = {};
        now.got = std::move(got);
        ++finished_;
        if (++who.current % settings_.steps == 0) {
            take_job(who);
        } else {
            begin(who);
        }
    }

    drive_settings settings_;
    std::span<exchange> plan_;
    descriptor payload_;
    std::vector<client> clients_;
    poller poller_;
    std::vector<char> block_ = std::vector<char>(block_bytes);
    std::size_t next_job_ = 0;
    std::size_t finished_ = 0;
};

}  // namespace

void drive(const drive_settings& settings, std::istream& requests, std::ostream& results) {
    std::vector<exchange> plan = read_plan(requests);
    if (settings.clients == 0 || settings.steps == 0 || plan.size() % settings.steps != 0) {
        throw std::runtime_error{"there must be a client, and the requests must make whole jobs"};
    }
    driver{settings, plan}.run();
    for (const exchange& each : plan) {
        results << each.start_ns << ' ' << each.end_ns << ' ' << each.got.status << ' ' << each.got.body_bytes
                << ' ' << each.got.kept.size() << '\n'
                << each.got.kept;
    }
}

}  // namespace load

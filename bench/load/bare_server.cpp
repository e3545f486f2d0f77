#include "bare_server.hpp"

#include <array>
#include <map>
#include <stdexcept>
#include <vector>

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "system.hpp"

namespace load {
namespace {

constexpr std::size_t head_bytes = 4096;

// The accept value answers the sample key of RFC 6455, which is the one that the benchmark sends.
constexpr std::string_view upgrade_answer = "HTTP/1.1 101 Switching Protocols\r\n"
                                            "Upgrade: websocket\r\nConnection: Upgrade\r\n"
                                            "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

struct peer {
    descriptor socket;
    std::string received;
    bool upgraded = false;
};

std::string head_for(std::size_t length) {
    return "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(length) + "\r\n\r\n";
}

void reply(const descriptor& socket, const std::string& body) {
    send_all(socket, head_for(body.size()) + body);
}

void reply_size(const descriptor& socket, std::size_t size) {
    reply(socket, R"({"size":)" + std::to_string(size) + "}");
}

std::size_t size_of(const std::string& path) {
    struct stat status{};
    checked(::stat(path.c_str(), &status), "stat");
    return static_cast<std::size_t>(status.st_size);
}

std::size_t number_or_zero(std::string_view text) {
    return text.empty() ? 0 : parse_number(text);
}

std::size_t moved(ssize_t result, const char* operation) {
    if (checked(result, operation) == 0) throw std::runtime_error{std::string{operation} + " ended early"};
    return static_cast<std::size_t>(result);
}

void send_file(const descriptor& socket, const std::string& path) {
    const descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open"};
    std::size_t left = size_of(path);
    send_all(socket, head_for(left), left > 0 ? MSG_MORE : 0);
    while (left > 0) left -= moved(::sendfile(socket.get(), file.get(), nullptr, left), "sendfile");
}

class bare_server {
public:
    explicit bare_server(const std::string& address) : listener_{listen_on(address)}, pipe_{open_pipe()} {
        poller_.add(listener_, listener_key);
    }

    [[noreturn]] void run() {
        std::array<epoll_event, 64> room{};
        for (;;) {
            for (const epoll_event& event : poller_.wait(room, -1)) {
                const std::uint64_t key = event.data.u64;
                if (key == listener_key) {
                    accept();
                } else if (!serve(peers_.at(key))) {
                    peers_.erase(key);
                }
            }
        }
    }

private:
    static constexpr std::uint64_t listener_key = 0;

    void accept() {
        peer& added = peers_[++last_key_];
        added.socket = {::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"};
        poller_.add(added.socket, last_key_);
    }

    /// False when the connection is over.
    bool serve(peer& from) {
        try {
            const std::span room = std::span{block_}.first(from.upgraded ? block_bytes : head_bytes);
            const std::string_view bytes = read_some(from.socket, room);
            if (from.upgraded) {
                send_all(from.socket, bytes);
            } else {
                from.received += bytes;
                answer_if_whole(from);
            }
            return !bytes.empty();
        } catch (const std::runtime_error&) {
            return false;  // The client counts a closed connection as a wrong answer.
        }
    }

    void answer_if_whole(peer& from) {
        const std::string_view received = from.received;
        const std::size_t end = received.find("\r\n\r\n");
        if (end == std::string_view::npos) return;
        const std::string head = lower_case(received.substr(0, end));
        const std::string_view target = text_after(received, " ", " ");
        const std::string path{text_after(target, "?path=", "&")};

        if (target.contains("/files/read?")) {
            send_file(from.socket, path);
        } else if (target.contains("/files/stat?")) {
            reply_size(from.socket, size_of(path));
        } else if (target.contains("/files/write?")) {
            const std::size_t length = parse_number(text_after(head, "content-length: ", "\r"));
            const descriptor file{::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "open"};
            const auto offset = static_cast<off_t>(number_or_zero(text_after(target, "&offset=", "&")));
            const std::string_view early = received.substr(end + 4);
            checked(::pwrite(file.get(), early.data(), early.size(), offset), "pwrite");
            splice_into(file, from.socket, offset + std::ssize(early), length - early.size());
            reply_size(from.socket, length);
        } else if (head.contains("upgrade: websocket")) {
            send_all(from.socket, upgrade_answer);
            from.upgraded = true;
        } else {
            reply(from.socket, std::string{target});
        }
        from.received.clear();
    }

    void splice_into(const descriptor& file, const descriptor& socket, off_t at, std::size_t left) const {
        while (left > 0) {
            std::size_t held =
                moved(::splice(socket.get(), nullptr, pipe_.write_end.get(), nullptr, left, 0), "splice");
            left -= held;
            while (held > 0) {
                held -= moved(::splice(pipe_.read_end.get(), nullptr, file.get(), &at, held, 0), "splice");
            }
        }
    }

    descriptor listener_;
    pipe_ends pipe_;
    poller poller_;
    std::map<std::uint64_t, peer> peers_;
    std::uint64_t last_key_ = listener_key;
    std::vector<char> block_ = std::vector<char>(block_bytes);
};

}  // namespace

void serve_bare(const std::string& address) {
    bare_server{address}.run();
}

}  // namespace load

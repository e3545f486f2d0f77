#include "floors.hpp"

#include <chrono>
#include <csignal>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "answer_reader.hpp"
#include "system.hpp"

namespace load {
namespace {

constexpr std::int64_t start_limit_ns = 10'000'000'000;
constexpr std::chrono::microseconds retry_pause{20};

// `posix_spawn` would add its own system calls to the floor.
pid_t launch(char* const* argv, int output) {
    const pid_t child = ::vfork();
    if (child == 0) {
        if (output != STDOUT_FILENO) ::dup2(output, STDOUT_FILENO);
        ::execvp(argv[0], argv);
        ::_exit(127);
    }
    return checked(child, "vfork");
}

void await_success(pid_t child) {
    int status = 0;
    checked(::waitpid(child, &status, 0), "waitpid");
    if (status != 0) throw std::runtime_error{"the command failed: wait status " + std::to_string(status)};
}

descriptor connect_when_listening(std::uint16_t port) {
    const std::int64_t deadline = now_ns() + start_limit_ns;
    while (now_ns() < deadline) {
        if (auto socket = connect_to({.port = port})) return std::move(*socket);
        std::this_thread::sleep_for(retry_pause);
    }
    throw std::runtime_error{"the server did not start to listen"};
}

}  // namespace

std::size_t spawn(char* const* argv) {
    await_success(launch(argv, STDOUT_FILENO));
    return 0;
}

std::size_t spawn_and_read(char* const* argv) {
    static std::vector<char> block(block_bytes);
    pipe_ends pipe = open_pipe();
    const pid_t child = launch(argv, pipe.write_end.get());
    pipe.write_end = {};
    std::size_t total = 0;
    while (const std::size_t got = read_some(pipe.read_end, block).size()) total += got;
    await_success(child);
    return total;
}

std::size_t scan(const char* directory) {
    const std::unique_ptr<DIR, int (*)(DIR*)> names{::opendir(directory), ::closedir};
    if (!names) throw std::system_error{errno, std::system_category(), directory};
    const int parent = checked(::dirfd(names.get()), "dirfd");
    std::size_t count = 0;
    while (const dirent* entry = ::readdir(names.get())) {
        struct stat status{};
        checked(::fstatat(parent, entry->d_name, &status, AT_SYMLINK_NOFOLLOW), "fstatat");
        ++count;
    }
    return count - 2;  // Not `.` and `..`.
}

first_answer start_server(std::uint16_t port, char* const* argv) {
    const pid_t server = launch(argv, STDERR_FILENO);
    const descriptor socket = connect_when_listening(port);
    send_all(socket, "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n");
    answer_reader reader{0};
    std::string room(1024, '\0');
    for (bool whole = false; !whole;) {
        const std::string_view bytes = read_some(socket, room);
        if (bytes.empty()) throw std::runtime_error{"the server closed the connection"};
        whole = reader.feed(bytes);
    }
    const first_answer result{.end_ns = now_ns(), .status = reader.take().status};
    checked(::kill(server, SIGKILL), "kill");
    checked(::waitpid(server, nullptr, 0), "waitpid");
    return result;
}

}  // namespace load

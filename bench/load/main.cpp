#include <csignal>
#include <exception>
#include <functional>
#include <iostream>

#include "bare_server.hpp"
#include "drive.hpp"
#include "floors.hpp"
#include "system.hpp"

namespace {

using namespace load;

constexpr std::string_view usage = R"(usage:
  sbx_load drive [IPV4:]PORT CLIENTS STEPS KEEP_BYTES reuse|reconnect PAYLOAD < requests > results
  sbx_load serve [IPV4:]PORT|SOCKET_PATH
  sbx_load spawn|pipe TIMES COMMAND...
  sbx_load scan TIMES DIRECTORY
  sbx_load start PORT SERVER...
The last three print one line a run: START_NS END_NS RESULT.
)";

void print_run(std::int64_t start_ns, std::int64_t end_ns, std::size_t result) {
    std::cout << start_ns << ' ' << end_ns << ' ' << result << '\n';
}

void repeat(std::string_view times, const std::function<std::size_t()>& work) {
    for (std::size_t left = parse_number(times); left > 0; --left) {
        const std::int64_t start_ns = now_ns();
        const std::size_t result = work();
        print_run(start_ns, now_ns(), result);
    }
}

void ignore_broken_pipes() {
    if (std::signal(SIGPIPE, SIG_IGN) == SIG_ERR) throw std::system_error{errno, std::system_category()};
}

/// False if the arguments make no sense.
bool run(std::string_view verb, std::span<char*> args) {
    if (verb == "drive" && args.size() == 6) {
        ignore_broken_pipes();
        drive({.server = parse_endpoint(args[0]),
               .clients = parse_number(args[1]),
               .steps = parse_number(args[2]),
               .keep_bytes = parse_number(args[3]),
               .connection_per_job = std::string_view{args[4]} == "reconnect",
               .payload = args[5]},
              std::cin, std::cout);
    } else if (verb == "serve" && args.size() == 1) {
        ignore_broken_pipes();
        serve_bare(args[0]);
    } else if (verb == "spawn" && args.size() > 1) {
        repeat(args[0], [&] { return spawn(&args[1]); });
    } else if (verb == "pipe" && args.size() > 1) {
        repeat(args[0], [&] { return spawn_and_read(&args[1]); });
    } else if (verb == "scan" && args.size() == 2) {
        repeat(args[0], [&] { return scan(args[1]); });
    } else if (verb == "start" && args.size() > 1) {
        const std::int64_t start_ns = now_ns();
        const first_answer got = start_server(parse_endpoint(args[0]).port, &args[1]);
        print_run(start_ns, got.end_ns, got.status);
    } else {
        return false;
    }
    return true;
}

}  // namespace

int main(int argc, char** argv) {
    try {
        std::ios::sync_with_stdio(false);
        const std::span args{argv, static_cast<std::size_t>(argc)};
        if (args.size() > 1 && run(args[1], args.subspan(2))) return std::cout.flush() ? 0 : 1;
        std::cerr << usage;
        return 2;
    } catch (const std::exception& error) {
        std::cerr << "sbx_load: " << error.what() << '\n';
        return 1;
    }
}

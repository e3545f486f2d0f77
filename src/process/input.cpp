#include "sbx/process/input.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <boost/scope/scope_exit.hpp>

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

namespace sbx::process {
namespace {

void set_size(sys::fd_view master, terminal_size size) {
    const winsize window{.ws_row = size.rows, .ws_col = size.cols};
    sys::check(::ioctl(master.raw, TIOCSWINSZ, &window), "resize a terminal");
}

}  // namespace

terminal_ends open_terminal(terminal_size size, const sys::unique_fd* image_root) {
    constexpr int no_link = O_PATH | O_DIRECTORY | O_NOFOLLOW;
    const sys::unique_fd terminals = image_root != nullptr
                                         ? sys::open(sys::open(*image_root, "dev", no_link), "pts", no_link)
                                         : sys::open(sys::working_directory, "/dev/pts", O_PATH);
    sys::unique_fd master = image_root != nullptr
                                ? sys::try_open(terminals, "ptmx", O_RDWR | O_NONBLOCK | O_NOFOLLOW)
                                : sys::try_open(sys::working_directory, "/dev/ptmx", O_RDWR | O_NONBLOCK);
    if (!master && errno == ENOSPC) sys::fail(sys::cause::exhausted, "no terminal is free", ENOSPC);
    sys::check(master.raw(), "open", "/dev/ptmx");
    int number = 0;
    sys::check(::ioctl(master.raw(), TIOCSPTLCK, &number), "unlock a terminal");
    sys::check(::ioctl(master.raw(), TIOCGPTN, &number), "name a terminal");
    set_size(master, size);
    return {std::move(master), sys::open(terminals, fmt::to_string(number), O_RDWR | O_NOFOLLOW)};
}

void input::open(sys::unique_fd end, kind what) {
    end_ = io::watch(std::move(end));
    kind_ = what;
}

task<bool> input::write(std::string_view bytes) {
    while (writing_ && is_open()) co_await turn_.wait();
    if (!is_open()) co_return false;
    writing_ = true;
    const boost::scope::scope_exit pass_the_turn{[this] {
        writing_ = false;
        turn_.notify();
    }};
    while (!bytes.empty() && is_open()) {
        const ssize_t written = ::write(end_.native_handle(), bytes.data(), bytes.size());
        if (written > 0) {
            mid_line_ = bytes[written - 1] != '\n' && bytes[written - 1] != '\r';
            bytes.remove_prefix(written);
        } else if (errno == EAGAIN) {
            co_await io::writable(end_);
        } else {
            close();
        }
    }
    co_return bytes.empty();
}

task<> input::send_end_of_file() {
    co_await write({});  // After all that came before.
    if (!is_terminal()) co_return close();
    termios settings{};
    const bool reads_lines =
        ::tcgetattr(end_.native_handle(), &settings) == 0 && (settings.c_lflag & ICANON) != 0;
    // In the middle of a line, the first Ctrl-D only hands that line over.
    co_await write(mid_line_ && reads_lines ? "\x04\x04" : "\x04");
    mid_line_ = false;
}

void input::resize(terminal_size size) {
    set_size(io::view_of(end_), size);
}

void input::close() {
    end_.close();
    turn_.notify();
}

}  // namespace sbx::process

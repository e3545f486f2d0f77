#pragma once

#include "sbx/io/descriptor.hpp"

#include <cstdint>
#include <string_view>

namespace sbx::process {

struct terminal_size {
    std::uint16_t rows = 24;
    std::uint16_t cols = 80;
};

struct terminal_ends {
    sys::unique_fd master;
    sys::unique_fd slave;
};

// One of the host's, or of the image whose root is given.
terminal_ends open_terminal(terminal_size size, const sys::unique_fd* image_root);

// The writing end of a command's stdin.
class input {
public:
    enum class kind : std::uint8_t { pipe, terminal };

    void open(sys::unique_fd end, kind what);
    bool is_open() const noexcept { return end_.is_open(); }
    bool is_terminal() const noexcept { return is_open() && kind_ == kind::terminal; }

    // Waits while the command is not reading. Writes take turns. Returns false if stdin closed first.
    task<bool> write(std::string_view bytes);

    // On a terminal this is Ctrl-D, and more can be typed afterwards.
    task<> send_end_of_file();

    void resize(terminal_size size);
    void close();

private:
    io::descriptor end_{io::context()};
    kind kind_ = kind::pipe;
    bool writing_ = false;
    bool mid_line_ = false;
    io::event turn_;
};

}  // namespace sbx::process

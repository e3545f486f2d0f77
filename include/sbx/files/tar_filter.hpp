#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::files {

struct widened_directory {
    std::string name;  // As the archive has it.
    mode_t added;      // May be none. The last header for a directory counts.
};

// Follows the headers of a stream on its way to `tar`. It makes up for two habits:
// - tar takes an archive that was cut between two members for a whole one.
// - BusyBox's tar gives a directory its mode at once, and then cannot fill a read-only one.
class tar_filter {
public:
    enum class directories : std::uint8_t { as_they_are, open_to_owner };

    explicit tar_filter(directories wanted) : wanted_{wanted} {}

    // Appends what tar should be given.
    void feed(std::string_view bytes, std::string& out);

    bool lacks_end_marker() const noexcept { return state_ == state::following; }

    // May be set. It is told each directory's name as the archive has it.
    std::function<void(const std::string& name, time_t modified)> on_directory;

    const std::vector<widened_directory>& widened() const noexcept { return widened_; }

private:
    enum class state : std::uint8_t { following, ended, left_to_tar };

    void read_header();
    void read_extension();
    std::string member_name() const;
    void widen_directory();

    directories wanted_;
    state state_ = state::following;
    std::string header_;
    std::uint64_t data_left_ = 0;
    char extension_type_ = 0;  // Of the record whose data is passing, if it describes the next member.
    std::string extension_;
    std::string long_name_;
    std::vector<widened_directory> widened_;
    std::size_t widened_bytes_ = 0;
};

}  // namespace sbx::files

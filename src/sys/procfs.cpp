#include "sbx/sys/procfs.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace sbx::sys {
namespace {

std::string read_entry(pid_t pid, std::string_view name) {
    const std::string path = fmt::format("/proc/{}/{}", pid, name);
    const unique_fd file = try_open(working_directory, path, O_RDONLY);
    if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) fail_with(errno, "open", path);
    std::string text;
    char buffer[4096];
    // Only a list of children is longer than one read, and it comes a page at a time.
    for (ssize_t got = 0; (got = ::read(file.raw(), buffer, sizeof buffer)) > 0;) {
        text.append(buffer, got);
        if (text.ends_with('\n')) break;
    }
    return text;
}

std::vector<pid_t> numbered_entries(const std::string& path) {
    const unique_fd directory = try_open(working_directory, path, O_RDONLY | O_DIRECTORY);
    if (!directory && (errno == ENOENT || errno == ESRCH || errno == EPERM || errno == EACCES)) return {};
    check(directory.raw(), "open", path);
    std::vector<pid_t> pids;
    for (const directory_entry& entry : read_all_entries(directory)) {
        if (const auto pid = text::parse_integer<pid_t>(entry.name)) pids.push_back(*pid);
    }
    return pids;
}

bool kernel_lists_children() {
    static const bool does = ::access("/proc/thread-self/children", F_OK) == 0;
    return does;
}

std::string_view take_word(std::string_view& rest) {
    rest = text::trim(rest);
    return text::take_until(rest, ' ');
}

// The number in a given column of the line that starts with `label`.
std::optional<std::uint64_t> labelled_number(std::string_view lines, std::string_view label, int column = 0) {
    const std::size_t at = lines.find(fmt::format("\n{}", label));
    if (at == lines.npos) return std::nullopt;
    std::string_view rest = lines.substr(at + 1 + label.size());
    for (; column > 0; --column) take_word(rest);
    return text::parse_integer<std::uint64_t>(take_word(rest));
}

std::optional<std::uint64_t> sum_of_kilobytes(pid_t pid, std::string_view file, std::string_view anonymous,
                                              std::string_view shared) {
    const auto sum_in = [&](std::string_view name) {
        const std::string lines = read_entry(pid, name);
        return labelled_number(lines, anonymous).transform([&](std::uint64_t kilobytes) {
            return (kilobytes + labelled_number(lines, shared).value_or(0)) * 1024;
        });
    };
    if (const auto bytes = sum_in(file)) return bytes;
    // Once the first thread has exited, only the others show the memory.
    const std::vector<pid_t> threads = numbered_entries(fmt::format("/proc/{}/task", pid));
    if (threads.size() < 2) return std::nullopt;
    return sum_in(fmt::format("task/{}/{}", threads.back(), file));
}

}  // namespace

std::optional<process_stat> read_stat(pid_t pid) {
    const std::string line = read_entry(pid, "stat");
    const std::size_t name_end = line.rfind(") ");  // The name may hold any character.
    if (name_end == line.npos) return std::nullopt;
    std::string_view rest = std::string_view{line}.substr(name_end + 2);
    const std::string_view state = take_word(rest);
    std::array<std::uint64_t, 26> field{};  // Numbered as in proc(5).
    for (std::size_t i = 4; i < field.size(); ++i) {
        field[i] = text::parse_integer<std::uint64_t>(text::take_until(rest, ' ')).value_or(0);
    }
    constexpr std::chrono::milliseconds tick{10};
    constexpr std::uint64_t forked_without_exec = 0x40;
    return process_stat{.parent = static_cast<pid_t>(field[4]),
                        .session = static_cast<pid_t>(field[6]),
                        .dead = (state == "Z" || state == "X") && field[20] <= 1,
                        .has_called_exec = (field[9] & forked_without_exec) == 0,
                        .own_cpu = tick * static_cast<long>(field[14] + field[15]),
                        .reaped_cpu = tick * static_cast<long>(field[16] + field[17]),
                        .start_ticks = field[22],
                        .soft_rss_limit = field[25]};
}

std::optional<process_owner> read_owner(pid_t pid) {
    // This directory belongs to the effective uid, and has one link for each thread besides its own two.
    const auto status = status_at(working_directory, fmt::format("/proc/{}/task", pid));
    if (!status) return std::nullopt;
    return process_owner{status->st_uid, std::max<std::size_t>(status->st_nlink, 3) - 2};
}

std::optional<std::uint64_t> read_hard_lock_limit(pid_t pid) {
    return labelled_number(read_entry(pid, "limits"), "Max file locks", 1);
}

std::vector<pid_t> child_lists::of(pid_t parent) {
    if (!kernel_lists_children()) {
        if (!scanned_) {
            scanned_.emplace();
            for (const pid_t pid : numbered_entries("/proc")) {
                if (const auto stat = read_stat(pid)) (*scanned_)[stat->parent].push_back(pid);
            }
        }
        return (*scanned_)[parent];
    }
    const bool has_threads = read_owner(parent).value_or(process_owner{}).threads > 1;
    std::vector<pid_t> children;
    for (const pid_t thread :
         has_threads ? numbered_entries(fmt::format("/proc/{}/task", parent)) : std::vector{parent}) {
        const std::string list = read_entry(parent, fmt::format("task/{}/children", thread));
        for (std::string_view rest = list; !rest.empty();) {
            if (const auto pid = text::parse_integer<pid_t>(text::take_until(rest, ' ')))
                children.push_back(*pid);
        }
    }
    return children;
}

std::vector<std::pair<pid_t, pid_t>> child_lists::candidates(std::span<const pid_t> parents) {
    std::vector<std::pair<pid_t, pid_t>> found;
    const auto add = [&](pid_t parent, const std::vector<pid_t>& oldest_first) {
        for (const pid_t pid : oldest_first | std::views::reverse) found.emplace_back(parent, pid);
    };
    if (kernel_lists_children()) {
        for (const pid_t parent : parents) add(parent, of(parent));
    } else {
        add(0, numbered_entries("/proc"));
    }
    return found;
}

std::size_t count_tasks_of(uid_t uid) {
    std::size_t tasks = 0;
    for (const pid_t pid : numbered_entries("/proc")) {
        if (const auto owner = read_owner(pid); owner && owner->uid == uid) tasks += owner->threads;
    }
    return tasks;
}

std::uint64_t resident_memory(pid_t pid) {
    return sum_of_kilobytes(pid, "status", "RssAnon:", "RssShmem:").value_or(0);
}

std::optional<std::uint64_t> proportional_memory(pid_t pid) {
    return sum_of_kilobytes(pid, "smaps_rollup", "Pss_Anon:", "Pss_Shmem:");
}

std::uint64_t peak_resident_kb(pid_t pid) {
    const std::string status = read_entry(pid, "status");
    return std::max(labelled_number(status, "VmHWM:"), labelled_number(status, "VmRSS:"))
        .value_or(0);  // gVisor keeps no peak.
}

// kcmp would tell, but containers refuse it. The core dump filter belongs to an address space, so flip one
// of its bits in the child, and see whether the parent's follows.
bool share_memory(pid_t parent, pid_t child) {
    const auto filter_of = [](pid_t pid) {
        return text::parse_integer<unsigned>(text::trim(read_entry(pid, "coredump_filter")), 16);
    };
    const auto before = filter_of(child);
    const unique_fd file =
        try_open(working_directory, fmt::format("/proc/{}/coredump_filter", child), O_WRONLY);
    if (!file || !before || before != filter_of(parent)) return false;
    const auto set = [&](unsigned value) {
        const std::string digits = fmt::to_string(value);
        return ::write(file.raw(), digits.data(), digits.size()) > 0;
    };
    constexpr unsigned shared_dax_pages = 1 << 8;
    const bool follows = set(*before ^ shared_dax_pages) && filter_of(parent) != before;
    set(*before);
    return follows;
}

}  // namespace sbx::sys

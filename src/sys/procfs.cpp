#include "sbx/sys/procfs.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace sbx::sys {
namespace {

std::string read_entry(pid_t pid, std::string_view name) {
    const std::string path = text::cat("/proc/", pid, "/", name);
    const unique_fd file = try_open(working_directory, path, O_RDONLY);
    if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) fail_with(errno, "open", path);
    char buffer[4096];
    return {buffer,
            static_cast<std::size_t>(std::max<ssize_t>(::read(file.raw(), buffer, sizeof buffer), 0))};
}

std::string_view take_word(std::string_view& rest) {
    rest = text::trim(rest);
    return text::take_until(rest, ' ');
}

// The number in a given column of the line that starts with `label`.
std::optional<std::uint64_t> labelled_number(std::string_view lines, std::string_view label, int column = 0) {
    const std::size_t at = lines.find(text::cat("\n", label));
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
    const unique_fd tasks = try_open(working_directory, text::cat("/proc/", pid, "/task"), O_RDONLY);
    if (!tasks) return std::nullopt;
    const auto threads = read_entries(tasks);
    if (threads.size() < 2) return std::nullopt;
    return sum_in(text::cat("task/", threads.back().name, "/", file));
}

}  // namespace

std::vector<pid_t> list_processes() {
    std::vector<pid_t> pids;
    for (const std::string& name : names_in("/proc")) {
        if (const auto pid = text::parse_integer<pid_t>(name)) pids.push_back(*pid);
    }
    return pids;
}

std::optional<process_stat> read_stat(pid_t pid) {
    const std::string line = read_entry(pid, "stat");
    const std::size_t name_end = line.rfind(") ");  // The name may hold any character.
    if (name_end == line.npos) return std::nullopt;
    std::string_view rest = std::string_view{line}.substr(name_end + 2);
    const std::string_view state = take_word(rest);
    std::array<long, 21> field{};  // Numbered as in proc(5).
    for (std::size_t i = 4; i < field.size(); ++i) {
        field[i] = text::parse_integer<long>(text::take_until(rest, ' ')).value_or(0);
    }
    constexpr std::chrono::milliseconds tick{10};
    return process_stat{.pid = pid,
                        .parent = static_cast<pid_t>(field[4]),
                        .session = static_cast<pid_t>(field[6]),
                        .dead = (state == "Z" || state == "X") && field[20] <= 1,
                        .own_cpu = tick * (field[14] + field[15]),
                        .reaped_cpu = tick * (field[16] + field[17])};
}

std::optional<process_owner> read_owner(pid_t pid) {
    // This directory belongs to the effective uid, and has one link for each thread besides its own two.
    const auto status = status_at(working_directory, text::cat("/proc/", pid, "/task"));
    if (!status) return std::nullopt;
    return process_owner{status->st_uid, std::max<std::size_t>(status->st_nlink, 3) - 2};
}

std::optional<std::uint64_t> read_hard_lock_limit(pid_t pid) {
    return labelled_number(read_entry(pid, "limits"), "Max file locks", 1);
}

std::vector<process_stat> descendants_of(pid_t root) {
    std::unordered_map<pid_t, std::vector<process_stat>> children;
    for (const pid_t pid : list_processes()) {
        if (const auto stat = read_stat(pid)) children[stat->parent].push_back(*stat);
    }
    std::vector<process_stat> found = std::exchange(children[root], {});
    for (std::size_t i = 0; i < found.size(); ++i) {
        if (const auto node = children.extract(found[i].pid))
            found.insert(found.end(), node.mapped().begin(), node.mapped().end());
    }
    return found;
}

std::map<uid_t, std::vector<pid_t>> processes_of(const std::set<uid_t>& uids) {
    std::map<uid_t, std::vector<pid_t>> found;
    for (const pid_t pid : list_processes()) {
        if (const auto owner = read_owner(pid); owner && uids.contains(owner->uid))
            found[owner->uid].push_back(pid);
    }
    return found;
}

std::size_t count_tasks_of(uid_t uid) {
    std::size_t tasks = 0;
    for (const pid_t pid : list_processes()) {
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

}  // namespace sbx::sys

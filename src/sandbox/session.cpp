#include "sbx/sandbox/session.hpp"

#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

constexpr std::size_t max_sessions = 1024;       // Beyond this: the one unused for longest is dropped.
constexpr std::size_t max_bytes = 16 << 20;      // Of all sessions. Likewise.
constexpr std::size_t bytes_per_variable = 128;  // Besides its text.
constexpr std::size_t max_state_bytes = 2 << 20;

}  // namespace

std::string with_exit_trap(std::string_view line) {
    // `cat` is handed exactly the exported variables. All on one line, to keep the user's line numbers.
    // The command may have left aliases, functions or `noclobber` behind.
    return fmt::format(
        "trap '{{ \\set +eux; \\unset -f command; {{ \\command -p cat /proc/self/environ && \\command printf "
        "\"\\0\" && \\command pwd; }} >|/proc/self/fd/{}; }} 2>/dev/null' EXIT; {}",
        session_descriptor, line);
}

std::vector<lent_variable> lent_variables(const environment& given, const environment& inherited) {
    std::vector<lent_variable> lent;
    for (const auto& [name, value] : given) {
        const auto found = inherited.find(name);
        lent.push_back({name, value, found == inherited.end() ? std::nullopt : std::optional{found->second}});
    }
    return lent;
}

const session_state* sessions::find(std::string_view name) const {
    const auto found = std::ranges::find(recent_, name, &named_state::first);
    return found == recent_.end() ? nullptr : &found->second;
}

void sessions::update(const std::string& name, sys::fd_view written, std::uint64_t sequence,
                      const std::string& shell, const std::vector<lent_variable>& lent) {
    if (const session_state* known = find(name); known != nullptr && known->left_by > sequence) return;
    const std::string dump = sys::read_at(written, 0, max_state_bytes, "a session");
    const std::size_t divide = dump.rfind('\0');
    if (divide == dump.npos || dump.size() == max_state_bytes || !dump.ends_with('\n')) return;
    session_state state{.directory = dump.substr(divide + 1, dump.size() - divide - 2),
                        .shell = shell,
                        .bytes = dump.size(),
                        .left_by = sequence};
    for (std::string_view rest = std::string_view{dump}.substr(0, divide); !rest.empty();) {
        std::string_view value = text::take_until(rest, '\0');
        const std::string_view variable = text::take_until(value, '=');
        state.bytes += bytes_per_variable;
        if (state.bytes > 2 * max_state_bytes) return;
        if (!variable.empty() && variable != "_" && variable != "SHLVL") state.env.emplace(variable, value);
    }
    for (const lent_variable& variable : lent) {
        const auto found = state.env.find(variable.name);
        if (found == state.env.end() || found->second != variable.value) continue;
        state.env.erase(found);
        if (variable.earlier) state.env.emplace(variable.name, *variable.earlier);
    }
    recent_.remove_if([&](const named_state& known) { return known.first == name; });
    recent_.emplace_front(name, std::move(state));
    std::size_t count = 0;
    std::size_t bytes = 0;
    recent_.remove_if([&](const named_state& known) {
        return ++count > max_sessions || (bytes += known.second.bytes) > max_bytes;
    });
}

void sessions::forget_directory(std::string_view name) {
    const auto found = std::ranges::find(recent_, name, &named_state::first);
    if (found != recent_.end()) found->second.directory.clear();
}

}  // namespace sbx::sandbox

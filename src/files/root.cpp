#include "sbx/files/root.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::files {
namespace {

using name_list = std::vector<std::string>;

struct collapsed {
    name_list names;
    bool climbed_out = false;
};

collapsed collapse(const name_list& names) {
    collapsed result;
    for (const std::string& name : names) {
        if (name != "..") {
            result.names.push_back(name);
        } else if (result.names.empty()) {
            result.climbed_out = true;
        } else {
            result.names.pop_back();
        }
    }
    return result;
}

bool strip_prefix(name_list& names, std::string_view directory) {
    const name_list prefix = split_path(directory);
    const auto [unmatched, rest] = std::ranges::mismatch(prefix, names);
    if (unmatched != prefix.end()) return false;
    names.erase(names.begin(), rest);
    return true;
}

}  // namespace

std::vector<std::string> split_path(std::string_view text) {
    name_list names;
    while (!text.empty()) {
        const std::string_view name = text::take_until(text, '/');
        if (!name.empty() && name != ".") names.emplace_back(name);
    }
    return names;
}

path::path(const root& under, std::string_view text) : root_{&under} {
    if (text.empty()) sys::fail_invalid("path is empty");
    if (text.contains('\0'))
        sys::fail_invalid(
            text::cat("path ", text::quoted(text.substr(0, text.find('\0'))), " is followed by a NUL byte"));
    switch (under.kind) {
        case boundary::none: shown_ = text; break;
        case boundary::home: place_in_home(text); break;
        case boundary::fenced: place_in_fence(text); break;
    }
}

void path::place_in_home(std::string_view text) {
    name_list names = split_path(text);
    if (text.starts_with('/')) {
        // Nested trees come after their parents, and win.
        name_list absolute = collapse(names).names;
        const auto found =
            std::find_if(root_->trees.rbegin(), root_->trees.rend(),
                         [&](const tree& candidate) { return strip_prefix(absolute, candidate.visible); });
        if (found == root_->trees.rend()) {
            strip_prefix(names, top().visible);
        } else {
            tree_ = root_->trees.rend() - found - 1;
            names = std::move(absolute);
        }
    }
    names_ = collapse(names).names;
    shown_ = sys::join_path(top().visible, text::join(names_, "/"));
}

void path::place_in_fence(std::string_view text) {
    collapsed inside = collapse(split_path(text));
    if (inside.climbed_out || (text.starts_with('/') && !strip_prefix(inside.names, top().real))) {
        sys::fail_invalid(text::cat("path ", text::quoted(text), " leads outside the base directory"));
    }
    names_ = std::move(inside.names);
    shown_ = names_.empty() ? "." : text::join(names_, "/");
}

std::string_view path::last_name() const noexcept {
    const std::string_view trimmed = std::string_view{shown_}.substr(0, shown_.find_last_not_of('/') + 1);
    return trimmed.empty() ? "/" : trimmed.substr(trimmed.rfind('/') + 1);
}

}  // namespace sbx::files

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

// Takes `~` off the front, with its slashes.
bool strip_tilde(std::string_view& text) {
    if (text != "~" && !text.starts_with("~/")) return false;
    text.remove_prefix(std::min(text.find_first_not_of('/', 1), text.size()));
    return true;
}

}  // namespace

bool strip_prefix(name_list& names, std::string_view directory) {
    const name_list prefix = split_path(directory);
    const auto [unmatched, rest] = std::ranges::mismatch(prefix, names);
    if (unmatched != prefix.end()) return false;
    names.erase(names.begin(), rest);
    return true;
}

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
            fmt::format("path {} is followed by a NUL byte", text::quoted(text.substr(0, text.find('\0')))));
    switch (under.kind) {
        case boundary::none: place_on_machine(text); break;
        case boundary::home: place_in_home(text); break;
        case boundary::workspace: place_in_workspace(text); break;
        case boundary::view: place_in_view(text); break;
    }
}

void path::place_on_machine(std::string_view text) {
    if (strip_tilde(text)) {
        start_ = root_->home;
        shown_ = sys::join_path(start_, text);
    } else {
        start_ = text.starts_with('/') ? "/" : root_->trees.empty() ? "" : root_->trees[0].real;
        shown_ = text;
    }
    names_ = split_path(text);
}

void path::place_in_home(std::string_view text) {
    strip_tilde(text);
    const tree& top = root_->trees[0];
    name_list names = split_path(text);
    if (text.starts_with('/')) {
        name_list absolute = collapse(names).names;
        if (strip_prefix(absolute, top.visible)) {
            names = std::move(absolute);
        } else {
            strip_prefix(names, top.visible);
        }
    }
    start_ = top.real;
    names_ = collapse(names).names;
    shown_ = sys::join_path(top.visible, text::join(names_, "/"));
}

void path::place_in_workspace(std::string_view text) {
    start_ = root_->trees[0].real;
    collapsed inside = collapse(split_path(text));
    if (inside.climbed_out || (text.starts_with('/') && !strip_prefix(inside.names, start_))) {
        sys::fail_invalid(fmt::format("path {} leads outside the base directory", text::quoted(text)));
    }
    names_ = std::move(inside.names);
    shown_ = names_.empty() ? "." : text::join(names_, "/");
}

void path::place_in_view(std::string_view text) {
    const bool is_from_home = strip_tilde(text) && !root_->home.empty();
    const std::string base = is_from_home            ? root_->home
                             : text.starts_with('/') ? ""
                                                     : root_->trees[0].visible;
    start_ = "/";
    names_ = split_path(fmt::format("{}/{}", base, text));
    shown_ = whole();
}

std::string path::whole() const {
    const std::string joined = sys::join_path(start_, text::join(names_, "/"));
    return joined.empty() ? "." : joined;
}

std::string_view path::last_name() const noexcept {
    const std::string_view trimmed = std::string_view{shown_}.substr(0, shown_.find_last_not_of('/') + 1);
    return trimmed.empty() ? "/" : trimmed.substr(trimmed.rfind('/') + 1);
}

}  // namespace sbx::files

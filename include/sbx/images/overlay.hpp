#pragma once

#include "sbx/sys/fd.hpp"

#include <string>

// How overlayfs records a deletion in a layer.
namespace sbx::images::overlay {

// It hides its name in the layers below.
bool is_whiteout(const sys::file_status& status) noexcept;
void make_whiteout(sys::fd_view directory, const std::string& name);

// It hides all that its namesakes below hold.
bool is_opaque(sys::fd_view directory);
void make_opaque(sys::fd_view directory);

// For copying layers into one, the topmost first: see `files::copy_order::merges`.
bool merge_from_below(sys::fd_view lower, sys::fd_view upper, const std::string& name);

}  // namespace sbx::images::overlay

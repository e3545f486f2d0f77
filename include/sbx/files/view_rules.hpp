#pragma once

#include "sbx/files/root.hpp"

#include <string_view>

// A worker takes a sandbox's file-system uid, but not its Landlock domain, and to /proc/sys it is still root.
// In a view these rules stand in for both. Their paths are as commands name them, with no link or `..` left.
// Under any other boundary they allow everything.
namespace sbx::files {

// Whether it is on /proc, /sys or their like, wherever that is mounted.
bool is_kernel_file(sys::fd_view file);

// The kernel protects a mount point only from those in its mount namespace, and a worker is not.
bool is_mount_point(sys::fd_view directory, const std::string& name) noexcept;

// Whether commands may change what is in this directory.
bool is_writable(const root& under, std::string_view directory);

// By name, so that a place is hidden from the moment that it appears. The root's own trees never are.
bool is_hidden(const root& under, std::string_view real_path);
bool leads_to_a_tree(const root& under, std::string_view real_path);

// Whether what was found at this path is on a mount that may be used.
bool is_on_usable_mount(const root& under, std::string_view real_path, sys::fd_view found);

}  // namespace sbx::files

#pragma once

#include "sbx/sys/fd.hpp"

#include <sys/mount.h>

#include <span>
#include <string>

// The steps that both kinds of view are built from.
namespace sbx::confine::mounts {

inline constexpr unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;

void mount_new(const char* type, const std::string& target, unsigned long flags, const char* options = "");

// A bind mount of an open file or directory, with the mounts beneath it. It is not attached yet.
sys::unique_fd detached_copy(sys::fd_view source);

// Through that copy, a file that has the id N on disk belongs to the namespace's N.
void map_ids(sys::fd_view copy, sys::fd_view user_namespace, std::string_view name);

// The layers come topmost first. Names are relative to the working directory. It is not attached yet.
sys::unique_fd make_overlay(std::span<const std::string> layers, const std::string& upper,
                            const std::string& work);

// If `name` is a link, the link itself is covered.
void attach(sys::fd_view detached, sys::fd_view directory, const std::string& name);

}  // namespace sbx::confine::mounts

#pragma once

#include "sbx/io/loop.hpp"
#include "sbx/sys/fd.hpp"

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

// Directories that the server makes for a sandbox, and removes after it.
namespace sbx::sandbox {

// Those of /tmp, /var/tmp and /dev/shm that this host has.
const std::vector<std::string>& temporary_directories();

// Removes each in turn, in slices. A missing one is fine.
task<> remove_trees(std::vector<std::string> paths);

// Removes whatever these uids have left in the host's temporary directories since a `sys::file_clock_now()`.
// Returns those that still have something there: an older file, or a directory that holds another's.
task<std::set<uid_t>> remove_temporary_files_of(std::set<uid_t> owners, sys::file_time since = {});

// For a clean-up that has failed, as for want of descriptors: tries again, ever less often, until it works.
task<> keep_trying(std::string what, std::function<task<>()> attempt);

// The `what` of each that has not worked yet.
const std::multiset<std::string>& unfinished_clean_ups() noexcept;

}  // namespace sbx::sandbox

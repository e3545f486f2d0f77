#include "sbx/sandbox/scratch.hpp"

#include "sbx/files/removal.hpp"
#include "sbx/io/workers.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/log.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

std::multiset<std::string> being_retried;

// Small trees share one visit to a worker. Returns the removals' `owners_left`.
task<std::set<uid_t>> remove_each(const std::vector<std::string>& paths,
                                  std::function<files::removal(const std::string&)> begin) {
    std::optional<files::removal> current;
    std::set<uid_t> left;
    auto next = paths.begin();
    while (next != paths.end()) {
        co_await io::offload([&] {
            for (; next != paths.end(); ++next, current.reset()) {
                if (!current) current = begin(*next);
                if (current->step()) return;
                left.insert(current->owners_left().begin(), current->owners_left().end());
            }
        });
    }
    co_return left;
}

}  // namespace

const std::vector<std::string>& temporary_directories() {
    static const std::vector<std::string> found = [] {
        std::vector<std::string> paths;
        for (const char* name : {"/tmp", "/var/tmp", "/dev/shm"}) {
            const auto path = sys::canonical_path(name);
            if (path && !std::ranges::contains(paths, *path)) paths.push_back(*path);
        }
        return paths;
    }();
    return found;
}

task<> remove_trees(std::vector<std::string> paths) {
    co_await remove_each(paths, [&](const std::string& path) { return files::removal::of_scratch(path); });
}

task<std::set<uid_t>> remove_temporary_files_of(std::set<uid_t> owners, sys::file_time since) {
    // Others are at work in these directories, and can move things under the search.
    for (int attempts_left = 3;; --attempts_left) {
        try {
            co_return co_await remove_each(temporary_directories(), [&](const std::string& path) {
                return files::removal::of_belongings(path, owners, since);
            });
        } catch (const sys::failure&) {
            if (attempts_left == 0) throw;
        }
    }
}

task<> keep_trying(std::string what, std::function<task<>()> attempt) {
    const auto listed = being_retried.insert(what);
    for (io::clock::duration pause = 100ms;; pause = std::min<io::clock::duration>(2 * pause, 60s)) {
        co_await io::sleep_for(pause);
        try {
            co_await attempt();
            being_retried.erase(listed);
            co_return;
        } catch (const std::exception& error) {
            log::warn("{} is not done yet: {}", what, error.what());
        }
    }
}

const std::multiset<std::string>& unfinished_clean_ups() noexcept {
    return being_retried;
}

}  // namespace sbx::sandbox

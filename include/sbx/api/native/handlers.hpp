#pragma once

#include "sbx/api/json_fields.hpp"
#include "sbx/api/native/service.hpp"

#include <chrono>

// The handlers of dedicated and pool mode. Each parses, calls and renders.
namespace sbx::api {

task<> get_health(call& current);
task<> get_metrics(call& current);
task<> get_openapi(call& current);

task<> create_sandboxes(call& current);
task<> list_sandboxes(call& current);
task<> delete_sandboxes(call& current);
task<> get_sandbox(call& current);
task<> change_sandbox(call& current);
task<> get_sandbox_token(call& current);
task<> delete_sandbox(call& current);

task<> list_images(call& current);
task<> add_image(call& current);
task<> pull_image(call& current);
task<> delete_image(call& current);
task<> take_snapshot(call& current);
task<> list_changes(call& current);

task<> run_command(call& current);
task<> start_process(call& current);
task<> get_output(call& current);

task<> list_processes(call& current);
task<> get_process(call& current);
task<> delete_process(call& current);
task<> write_stdin(call& current);
task<> signal_process(call& current);
task<> resize_terminal(call& current);

task<> read_file(call& current);
task<> write_file(call& current);
task<> list_files(call& current);
task<> stat_file(call& current);
task<> delete_file(call& current);
task<> make_directory(call& current);
task<> move_file(call& current);
task<> pack_archive(call& current);
task<> unpack_archive(call& current);

task<> proxy_to_port(call& current);
task<> get_port(call& current);
task<> get_link(call& current);
task<> serve_preview(http::exchange& request, const token_host& host, preview_host at);

inline constexpr int max_wait_seconds = 3600;

// The sandbox of a pool that the path names, or a 404.
const sandbox::member& named_member(const call& current);

// Beyond this: a page ends early.
inline constexpr std::size_t max_page_bytes = 32 << 20;

// Reads `limit` and `after`, and waits until the answer has room.
task<sandbox::page_request> named_page(call& current);

// The body of a refusal.
std::string error_json(const sys::failure& error);

// The process that the path names, or a 404.
std::shared_ptr<const process::entry> named_process(const call& current);

inline std::int64_t unix_milliseconds(std::chrono::system_clock::time_point when) {
    return std::chrono::floor<std::chrono::milliseconds>(when.time_since_epoch()).count();
}

}  // namespace sbx::api

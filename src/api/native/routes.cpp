#include "sbx/api/native/handlers.hpp"

namespace sbx::api {
namespace {

constexpr route of_server[] = {
    {{"GET", "/health"}, audience::anyone, get_health, ""},
    {{"GET", "/metrics"}, audience::server_token, get_metrics, ""},
    {{"GET", "/openapi.json"}, audience::server_token, get_openapi, ""},
};

constexpr route of_pool[] = {
    {{"POST", "/v1/sandboxes"}, audience::server_token, create_sandboxes, ""},
    {{"GET", "/v1/sandboxes"}, audience::server_token, list_sandboxes, ""},
    {{"DELETE", "/v1/sandboxes"}, audience::server_token, delete_sandboxes, ""},
    {{"GET", sandbox_pattern}, audience::either_token, get_sandbox, ""},
    {{"PATCH", sandbox_pattern}, audience::server_token, change_sandbox, ""},
    {{"DELETE", sandbox_pattern}, audience::sandbox_token, delete_sandbox, ""},
    {{"GET", "/v1/sandboxes/{sandbox}/token"}, audience::server_token, get_sandbox_token, ""},
    {{"POST", "/v1/sandboxes/{sandbox}/snapshot"}, audience::server_token, take_snapshot, "name"},
    {{"GET", "/v1/sandboxes/{sandbox}/changes"}, audience::either_token, list_changes, "limit after"},
    {{"GET", "/v1/images"}, audience::server_token, list_images, ""},
    {{"PUT", "/v1/images"}, audience::server_token, add_image, "name"},
    {{"POST", "/v1/images"}, audience::server_token, pull_image, "name source"},
    {{"DELETE", "/v1/images"}, audience::server_token, delete_image, "name"},
};

constexpr route of_sandbox[] = {
    {{"POST", "/exec"}, audience::sandbox_token, run_command, ""},
    {{"GET", "/files/stat"}, audience::sandbox_token, stat_file, "path user"},
    {{"GET", "/files/read"}, audience::sandbox_token, read_file, "path offset length user"},
    {{"PUT", "/files/write"}, audience::sandbox_token, write_file, "path mode mkdir offset truncate_to user"},
    {{"GET", "/files/list"}, audience::sandbox_token, list_files, "path limit after recursive user"},
    {{"DELETE", "/files/delete"}, audience::sandbox_token, delete_file, "path recursive user"},
    {{"POST", "/files/mkdir"}, audience::sandbox_token, make_directory, "path user"},
    {{"POST", "/files/move"}, audience::sandbox_token, move_file, "path to user"},
    {{"GET", "/files/archive"}, audience::sandbox_token, pack_archive, "path gzip user"},
    {{"PUT", "/files/archive"}, audience::sandbox_token, unpack_archive, "path gzip user"},
    {{http::any_method, "/proxy/{port}/{rest}"}, audience::sandbox_token, proxy_to_port, passed_on},
    {{"GET", "/ports/{port}"}, audience::sandbox_token, get_port, "wait"},
    {{"GET", "/ports/{port}/link"}, audience::sandbox_token, get_link, "ttl"},
    {{"POST", "/processes"}, audience::sandbox_token, start_process, ""},
    {{"GET", "/processes"}, audience::sandbox_token, list_processes, "all"},
    {{"GET", "/processes/{id}"}, audience::sandbox_token, get_process, "wait"},
    {{"DELETE", "/processes/{id}"}, audience::sandbox_token, delete_process, ""},
    {{"GET", "/processes/{id}/output"}, audience::sandbox_token, get_output, "cursor follow"},
    {{"POST", "/processes/{id}/stdin"}, audience::sandbox_token, write_stdin, "eof"},
    {{"POST", "/processes/{id}/signal"}, audience::sandbox_token, signal_process, ""},
    {{"POST", "/processes/{id}/resize"}, audience::sandbox_token, resize_terminal, ""},
};

}  // namespace

std::span<const route> server_routes() noexcept {
    return of_server;
}

std::span<const route> pool_routes() noexcept {
    return of_pool;
}

std::span<const route> sandbox_routes() noexcept {
    return of_sandbox;
}

}  // namespace sbx::api

#include "sbx/api/handlers.hpp"

namespace sbx::api {
namespace {

using enum audience;

constexpr route of_server[] = {
    {{"GET", "/health"}, anyone, get_health},
    {{"GET", "/metrics"}, server_token, get_metrics},
    {{"GET", "/openapi.json"}, server_token, get_openapi},
};

constexpr route of_pool[] = {
    {{"POST", "/v1/sandboxes"}, server_token, create_sandboxes},
    {{"GET", "/v1/sandboxes"}, server_token, list_sandboxes},
    {{"DELETE", "/v1/sandboxes"}, server_token, delete_sandboxes},
    {{"GET", sandbox_pattern}, either_token, get_sandbox},
    {{"DELETE", sandbox_pattern}, sandbox_token, delete_sandbox},
    {{"GET", "/v1/sandboxes/{sandbox}/token"}, server_token, get_sandbox_token},
};

constexpr route of_sandbox[] = {
    {{"POST", "/exec"}, sandbox_token, run_command},
    {{"GET", "/files/stat"}, sandbox_token, stat_file},
    {{"GET", "/files/read"}, sandbox_token, read_file},
    {{"PUT", "/files/write"}, sandbox_token, write_file},
    {{"GET", "/files/list"}, sandbox_token, list_files},
    {{"DELETE", "/files/delete"}, sandbox_token, delete_file},
    {{"POST", "/files/mkdir"}, sandbox_token, make_directory},
    {{"POST", "/files/move"}, sandbox_token, move_file},
    {{"GET", "/files/archive"}, sandbox_token, pack_archive},
    {{"PUT", "/files/archive"}, sandbox_token, unpack_archive},
    {{http::any_method, "/proxy/{port}/{rest}"}, sandbox_token, proxy_to_port},
    {{"GET", "/ports/{port}"}, sandbox_token, get_port},
    {{"POST", "/processes"}, sandbox_token, start_process},
    {{"GET", "/processes"}, sandbox_token, list_processes},
    {{"GET", "/processes/{id}"}, sandbox_token, get_process},
    {{"DELETE", "/processes/{id}"}, sandbox_token, delete_process},
    {{"GET", "/processes/{id}/output"}, sandbox_token, get_output},
    {{"POST", "/processes/{id}/stdin"}, sandbox_token, write_stdin},
    {{"POST", "/processes/{id}/signal"}, sandbox_token, signal_process},
    {{"POST", "/processes/{id}/resize"}, sandbox_token, resize_terminal},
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

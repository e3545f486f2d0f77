#pragma once

#include "sbx/api/grant/claims.hpp"
#include "sbx/auth/grant.hpp"
#include "sbx/http/router.hpp"
#include "sbx/http/server.hpp"
#include "sbx/sandbox/runs.hpp"

#include <span>
#include <string>
#include <vector>

// Grant mode: one action for each signed grant, and nothing kept.
namespace sbx::api {

struct limit_rule {
    std::uint64_t usual = 0;
    std::uint64_t ceiling = 0;
    bool disabled = false;
};

struct grant_options {
    std::vector<std::string> secrets;  // The primary is first. None: authentication is off.
    std::uint64_t ttl_seconds = 30;
    std::uint64_t max_timeout_ms = 30'000;
    std::size_t max_concurrent = 8;
    std::uint64_t max_output_bytes = 1 << 20;
    std::uint64_t max_file_bytes = 1 << 20;
    sandbox::environment allowed_env;
    isolation usual_isolation = isolation::process;
    std::array<limit_rule, limit_kinds.size()> limits;
};

struct grant_host {
    grant_options options;
    bool on_loopback = false;
    sandbox::workspace* workspace = nullptr;
    sandbox::runs runs{*workspace, options.max_concurrent};
    auth::grant_pins pins;
    text::tally buffered_runs{"completed", "timeout", "cancelled", "failed"};
    text::tally streamed_runs = buffered_runs;
    text::tally secrets_used{"primary", "previous"};
    text::duration_histogram durations;
};

struct grant_call {
    http::exchange& request;
    grant_host& host;
    claims granted;

    // Throws `unauthorized` unless the grant has this hash. Passes when authentication is off.
    void require_binding(const std::optional<std::string>& claimed, const std::string& actual) const;

    // The same for `input_hash`. A grant without that claim is held to the input of its first use.
    task<> require_input(const json_fields& body, std::string (*hash_of)(const json_fields&)) const;

    // `outcome` and `trace_id` are left out if empty.
    void audit(std::string_view action, std::string_view outcome = {}, std::string_view trace_id = {}) const;
};

enum class grant_audience : std::uint8_t { anyone, grant_holder };

struct grant_route {
    http::endpoint at;
    grant_audience allowed;
    task<> (*handle)(grant_call&);
};

std::span<const grant_route> grant_routes() noexcept;

task<> run_granted(grant_call& current);
task<> stream_granted(grant_call& current);
task<> cancel_granted(grant_call& current);
task<> read_granted(grant_call& current);
task<> write_granted(grant_call& current);
task<> list_granted(grant_call& current);
task<> stat_granted(grant_call& current);

class grant_service final : public http::service {
public:
    explicit grant_service(grant_host& host) : host_{host} {}

    task<> handle(http::exchange& request) override;
    http::refusal describe(const sys::failure& error) const override;

private:
    grant_host& host_;
};

}  // namespace sbx::api

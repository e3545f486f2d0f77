#include "sbx/api/events.hpp"
#include "sbx/api/grant_service.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/sys/random.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

enum class delivery : std::uint8_t { buffered, streamed };

class server_sent_events final : public renderer {
public:
    void output(std::string& out, const process::piece& part) override {
        if (part.from == process::source::gap) return;
        out += part.from == process::source::out ? "event: stdout\ndata: " : "event: stderr\ndata: ";
        text::append_base64(out, part.bytes, text::base64_style::url_unpadded);
        out += "\n\n";
    }

    void ping(std::string& out) override { out += ": keep-alive\n\n"; }
};

struct run_plan {
    std::string trace_id;
    sandbox::run_setup setup;
    sandbox::exec_request request;
};

std::vector<confine::resource_limit> choose_limits(const grant_options& options, const limit_values& granted,
                                                   const limit_values& asked) {
    std::vector<confine::resource_limit> limits;
    for (std::size_t i = 0; i < limit_kinds.size(); ++i) {
        const limit_rule& rule = options.limits[i];
        const std::uint64_t value =
            std::min({granted[i].value_or(rule.usual), rule.ceiling, asked[i].value_or(UINT64_MAX)});
        if (!rule.disabled) limits.push_back(confine::resource_limit::fixed(limit_kinds[i].resource, value));
    }
    return limits;
}

bool gets_private_view(const grant_call& current) {
    if (current.granted.isolated_by.value_or(current.host.options.usual_isolation) == isolation::process)
        return false;
    const std::string& obstacle = current.host.workspace->view_obstacle();
    if (!obstacle.empty())
        log::warn("isolation_mode container is not available, so the run falls back to process: ", obstacle);
    return obstacle.empty();
}

run_plan plan_run(const grant_call& current, json_fields& body, delivery how) {
    const grant_options& options = current.host.options;
    body.allow_only({"argv", "code", "env", "language", "max_output_bytes", "rlimits", "stdin", "timeout_ms",
                     "trace_id", "workdir"});
    if (body.text("language").value_or("python") != "python") body.refuse("language", "must be \"python\"");
    run_plan plan{.trace_id = body.text("trace_id").value_or(""),
                  .setup = {.workdir = body.c_string("workdir"),
                            .script = body.take_text("code"),
                            .env = options.allowed_env,
                            .limits = choose_limits(options, current.granted.limits,
                                                    parse_limits(body.object("rlimits"))),
                            .private_view = gets_private_view(current)}};
    if (plan.trace_id.empty()) plan.trace_id = "sbx_" + sys::random_hex(24);
    if (plan.setup.workdir == "") plan.setup.workdir.reset();

    sandbox::argument_list argv = body.c_strings("argv").value_or(sandbox::argument_list{"python3"});
    if (argv.empty()) body.refuse("argv", "must not be empty");
    plan.request = {.program = std::move(argv),
                    .env = body.variables("env").value_or(sandbox::environment{})};
    const std::uint64_t most_output =
        std::min(body.count("max_output_bytes").value_or(UINT64_MAX), options.max_output_bytes);
    plan.request.options = {
        .timeout = std::chrono::milliseconds{std::min(body.count("timeout_ms").value_or(UINT64_MAX),
                                                      options.max_timeout_ms)},
        .input = body.take_text("stdin"),
        .kill_survivors = true,
        .format = {.is_text = how == delivery::buffered, .cap = process::output_cap{.head = most_output}}};
    return plan;
}

std::string_view outcome_of(const grant_run& run) {
    if (!run.command || !run.command->record()) return run.cancelled ? "cancelled" : "failed";
    switch (run.command->record().value().reason) {
        case process::exit_reason::timeout: return "timeout";
        case process::exit_reason::exited:
        case process::exit_reason::signaled: return "completed";
        default: return "cancelled";
    }
}

void write_result(std::string& out, const run_plan& plan, const grant_run& run, const collector* heard) {
    const process::exit_record record = run.command ? run.command->record().value() : process::exit_record{};
    const std::string_view outcome = outcome_of(run);
    const std::optional<int> exit_code = outcome == "completed" ? record.exit_code : std::nullopt;
    text::json_object result{out};
    result.add("cancelled", outcome == "cancelled")
        .add("duration_ms", record.duration_ms())
        .add("exit_code", exit_code);
    if (heard != nullptr) {
        result
            .add("isolation_mode",
                 name_of(plan.setup.private_view ? isolation::container : isolation::process))
            .add("ok", exit_code == 0);
        result.add("stderr", heard->standard_error).add("stdout", heard->standard_output);
    }
    result.add("timeout", outcome == "timeout")
        .add("trace_id", plan.trace_id)
        .add("truncated", record.truncated)
        .close();
}

// Clears the run away, counts it and frees its slot, at most once.
task<> retire(grant_call& current, const run_plan& plan, grant_run& run, delivery how) {
    if (std::exchange(run.retired, true)) co_return;
    run.progressed.notify();
    try {
        co_await sandbox::workspace::dispose(run.place);
        if (run.command) co_await run.command->until_finished();
    } catch (const std::exception& error) {
        log::warn("a run was not fully cleared away: ", error.what());  // Its result still stands.
    }
    grant_host& host = current.host;
    host.runs.erase(plan.trace_id);
    const std::string_view outcome = outcome_of(run);
    (how == delivery::buffered ? host.buffered_runs : host.streamed_runs).count(outcome);
    if (run.command && run.command->record()) host.durations.observe(run.command->record().value().duration);
    current.audit("exec", outcome, plan.trace_id);
}

task<> retire_at_exit(grant_call& current, const run_plan& plan, grant_run& run) {
    co_await run.command->until_finished();
    co_await retire(current, plan, run, delivery::streamed);
}

task<> stream_output(http::exchange& request, process::output_reader& reader, std::string& out) try {
    server_sent_events events;
    co_await request.send({});
    co_await pump_events(request, reader, events, out);
} catch (...) {
    reader.run().stop(process::exit_reason::killed);
    throw;
}

// Leaves the end of the answer in `out`, to be sent once the run has been cleared away.
task<> perform(grant_call& current, run_plan& plan, grant_run& run, delivery how, std::string& out) {
    co_await current.host.workspace->prepare(run.place, plan.setup);
    if (plan.setup.script)
        std::get<sandbox::argument_list>(plan.request.program).push_back(run.place.script_path);
    collector heard;
    if (how == delivery::streamed) current.request.begin_stream("text/event-stream");
    if (!run.cancelled) {
        sandbox::running started = co_await run.place.box->run(std::move(plan.request));
        current.request.note_command_started();
        run.command = started.entry->run;
        run.progressed.notify();
        if (run.cancelled) run.command->stop(process::exit_reason::killed);
        if (how == delivery::buffered) {
            co_await pump_events(current.request, started.output, heard, out);
        } else {
            // Side by side, so that a client that has stopped reading keeps no slot.
            std::vector<task<>> both;
            both.push_back(stream_output(current.request, started.output, out));
            both.push_back(retire_at_exit(current, plan, run));
            co_await io::run_all(std::move(both));
        }
    }
    if (how == delivery::buffered) co_return write_result(out, plan, run, &heard);
    out += "event: done\ndata: ";
    write_result(out, plan, run, nullptr);
    out += "\n\n";
}

task<> execute(grant_call& current, delivery how) {
    grant_host& host = current.host;
    json_fields body = co_await read_json(current.request, exec_body_bytes);
    co_await body.examine([&] { current.require_binding(current.granted.body_hash, exec_hash(body)); });
    run_plan plan = plan_run(current, body, how);
    co_await current.require_input(body, exec_input_hash);
    if (host.runs.contains(plan.trace_id))
        body.refuse("trace_id", "names a run that is still going: " + text::quoted(plan.trace_id));
    if (host.shutting_down) sys::fail(sys::cause::exhausted, "the server is shutting down");
    if (host.runs.size() >= host.options.max_concurrent)
        sys::fail(sys::cause::exhausted, text::cat("all ", host.options.max_concurrent, " slots are busy"));

    plan.setup.is_alone = host.runs.empty();
    const auto run = host.runs[plan.trace_id] = std::make_shared<grant_run>();
    std::string out;
    std::exception_ptr escaped;
    try {
        co_await perform(current, plan, *run, how, out);
    } catch (...) {
        escaped = std::current_exception();
        run->cancelled = false;  // If it never started, this failure is its answer.
    }
    co_await retire(current, plan, *run, how);
    if (escaped) std::rethrow_exception(escaped);
    co_await (how == delivery::buffered ? current.request.respond(out)
                                        : current.request.send(out, http::peer::ending::last));
}

// Returns whether that is what ended it: it can still exit, time out or fail to start first.
task<bool> cancel(std::shared_ptr<grant_run> run) {
    if (run->retired || (run->command && run->command->record())) co_return false;
    run->cancelled = true;
    co_await run->progressed.wait_for([&] { return run->command || run->retired; });
    if (run->command) {
        run->command->stop(process::exit_reason::killed);
        co_await run->command->until_finished();
    }
    co_return outcome_of(*run) == "cancelled";
}

}  // namespace

task<> run_granted(grant_call& current) {
    return execute(current, delivery::buffered);
}

task<> stream_granted(grant_call& current) {
    return execute(current, delivery::streamed);
}

task<> cancel_granted(grant_call& current) {
    const json_fields body = co_await read_json(current.request);
    body.allow_only({"trace_id"});
    const std::string trace_id = body.required_text("trace_id");
    const auto found = current.host.runs.find(trace_id);
    if (found == current.host.runs.end() || !co_await cancel(found->second))
        sys::fail(sys::cause::not_found, "no run is going with the trace_id " + text::quoted(trace_id));
    current.audit("cancel", {}, trace_id);
    std::string out;
    text::json_object{out}.add("cancelled", true).add("trace_id", trace_id).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api

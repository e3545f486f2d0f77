#include "sbx/api/events.hpp"
#include "sbx/api/grant/service.hpp"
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
        log::warn("isolation_mode container is not available, so the run falls back to process: {}",
                  obstacle);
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
    const std::uint64_t max_output =
        std::min(body.count("max_output_bytes").value_or(UINT64_MAX), options.max_output_bytes);
    plan.request.options = {
        .timeout = std::chrono::milliseconds{std::min(body.count("timeout_ms").value_or(UINT64_MAX),
                                                      options.max_timeout_ms)},
        .input = body.take_text("stdin"),
        .kill_survivors = true,
        .format = {.is_text = how == delivery::buffered, .cap = process::output_cap{.head = max_output}}};
    return plan;
}

// In the order of `run_outcome`.
constexpr std::string_view outcome_names[] = {"completed", "timeout", "cancelled", "failed"};

// Holds the members that both kinds of answer have.
text::json_object begin_result(std::string& out, const sandbox::run& run) {
    const process::exit_record record = run.command ? run.command->record().value() : process::exit_record{};
    text::json_object result{out};
    result.merge("cancelled", run.outcome() == sandbox::run_outcome::cancelled);
    result.merge("duration_ms", record.duration_ms());
    result.merge("exit_code", run.exit_code());
    result.merge("timeout", run.outcome() == sandbox::run_outcome::timeout);
    result.merge("trace_id", run.id);
    result.merge("truncated", record.truncated);
    return result;
}

task<> send_result(http::exchange& request, const sandbox::run& run, isolation used,
                   const process::whole_output& heard) {
    std::string out;
    text::json_object result = begin_result(out, run);
    result.add("isolation_mode", name_of(used)).add("ok", run.exit_code() == 0);
    co_await send_data(request, result.key("stderr"), heard.standard_error, data_form::text);
    co_await send_data(request, result.key("stdout"), heard.standard_output, data_form::text);
    result.close();
    co_await send_rest(request, out);
}

task<> retire(grant_call& current, sandbox::run& run, delivery how) {
    if (run.retired) co_return;
    grant_host& host = current.host;
    co_await host.runs.retire(run);
    const std::string_view outcome = outcome_names[std::to_underlying(run.outcome())];
    (how == delivery::buffered ? host.buffered_runs : host.streamed_runs).count(outcome);
    if (run.command && run.command->record()) host.durations.observe(run.command->record().value().duration);
    current.audit("exec", outcome, run.id);
}

// Apart from the sending, so that a client that has stopped reading keeps no slot.
task<> retire_at_exit(grant_call& current, sandbox::run& run) {
    co_await run.command->until_finished();
    co_await retire(current, run, delivery::streamed);
}

task<> stream_output(http::exchange& request, process::output_reader& reader, std::string& out) {
    server_sent_events events;
    co_await request.send({});
    co_await pump_events(request, reader, events, out);
}

task<> execute(grant_call& current, delivery how) {
    http::exchange& request = current.request;
    json_fields body = co_await read_json(request, exec_body_bytes);
    co_await body.examine([&] { current.require_binding(current.granted.body_hash, exec_hash(body)); });
    run_plan plan = plan_run(current, body, how);
    plan.request.options.input_memory = request.memory().set_aside();
    co_await current.require_input(body, exec_input_hash);
    if (current.host.runs.has(plan.trace_id))
        body.refuse("trace_id", "names a run that is still going: " + text::quoted(plan.trace_id));

    const isolation used = plan.setup.private_view ? isolation::container : isolation::process;
    const std::shared_ptr<sandbox::run> run = current.host.runs.admit(plan.trace_id);
    request.begin_stream("text/event-stream");
    std::string out;
    process::whole_output heard;
    std::exception_ptr escaped;
    try {
        auto started = co_await current.host.runs.start(*run, std::move(plan.setup), std::move(plan.request));
        if (started) request.note_command_started();
        if (started && how == delivery::buffered) heard = co_await started->output.read_all(request.memory());
        if (started && how == delivery::streamed)
            co_await io::alongside(stream_output(request, started->output, out),
                                   retire_at_exit(current, *run));
    } catch (...) {
        escaped = std::current_exception();
    }
    co_await retire(current, *run, how);
    if (escaped) std::rethrow_exception(escaped);
    if (how == delivery::buffered) co_return co_await send_result(request, *run, used, heard);
    begin_result(out += "event: done\ndata: ", *run).close();
    co_await request.send(out += "\n\n", http::peer::ending::last);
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
    if (!co_await current.host.runs.cancel(trace_id))
        sys::fail(sys::cause::not_found, "no run is going with the trace_id " + text::quoted(trace_id));
    current.audit("cancel", {}, trace_id);
    co_await current.request.respond(text::json_of("cancelled", true, "trace_id", trace_id));
}

}  // namespace sbx::api

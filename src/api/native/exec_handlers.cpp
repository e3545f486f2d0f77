#include "sbx/api/native/exec_body.hpp"
#include "sbx/api/native/exit_json.hpp"
#include "sbx/api/native/handlers.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

class ndjson final : public renderer {
public:
    explicit ndjson(const process::command& run) : run_{run} {}

    void output(std::string& out, const process::piece& part) override {
        text::json_object event{out};
        if (part.from == process::source::gap) {
            event.add("bytes", part.size).add("event", "gap");
        } else {
            if (run_.output()->log().keeps_output()) event.add("cursor", part.end);
            write_data(event.key("data"), part.bytes, form_of(run_));
            event.add("event", part.from == process::source::out ? "stdout" : "stderr");
        }
        event.close();
        out += '\n';
    }

    void ping(std::string& out) override { out += "{\"event\":\"ping\"}\n"; }

private:
    const process::command& run_;
};

task<> stream_events(http::exchange& request, sandbox::running& started, read_until end) {
    std::string out =
        text::json_of("event", "start", "id", started.entry->name.id, "pid", started.entry->run->pid()) +
        '\n';
    ndjson style{*started.entry->run};
    request.begin_stream("application/x-ndjson");
    co_await pump_events(request, started.output, style, out, end);
    if (started.output.is_at_exit()) write_exit_event(out, started.entry->run->record().value());
    co_await request.send(out, http::peer::ending::last);
}

task<exec_body> read_exec_body(http::exchange& request, placement where) {
    json_fields fields = co_await read_json(request, exec_body_bytes);
    exec_body body;
    co_await fields.examine([&] { body = parse_exec_body(fields, where); });
    body.request.options.input_memory = request.memory().set_aside();
    co_return body;
}

task<> execute(call& current, placement where) {
    exec_body body = co_await read_exec_body(current.request, where);
    sandbox::running started = co_await current.box->run(std::move(body.request));
    current.request.note_command_started();
    const process::entry& item = *started.entry;
    if (body.form == answer_form::background) {
        std::string out;
        text::json_object answer{out};
        if (where == placement::background) answer.add("cmd", text::raw_json{item.name.cmd_json});
        answer.add("id", item.name.id).add("pid", item.run->pid()).add("tag", item.name.tag).close();
        co_return co_await current.request.respond(out);
    }
    co_await (body.form == answer_form::stream ? stream_events(current.request, started, read_until::exit)
                                               : send_whole_answer(current.request, started));
}

}  // namespace

task<> run_command(call& current) {
    return execute(current, placement::as_asked);
}

task<> start_process(call& current) {
    return execute(current, placement::background);
}

task<> get_output(call& current) {
    const std::uint64_t cursor = current.query.count("cursor").value_or(0);
    const bool follows = current.query.flag("follow").value_or(false);
    const auto item = named_process(current);
    co_await item->run->until_started();
    current.request.note_command_started();
    const process::output_log& log = item->run->output()->log();
    if (!log.keeps_output()) {
        sys::fail(sys::cause::conflict,
                  fmt::format("process {} keeps no output; give it an id, or run it in the background",
                              text::quoted(item->name.id)));
    }
    if (cursor > log.end())
        sys::fail_invalid(
            fmt::format("parameter 'cursor' is {}, past the end of the output at {}", cursor, log.end()));
    sandbox::running attached{item, process::output_reader::follower(item->run, cursor)};
    co_await stream_events(current.request, attached, follows ? read_until::exit : read_until::caught_up);
}

}  // namespace sbx::api

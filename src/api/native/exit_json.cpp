#include "sbx/api/native/exit_json.hpp"

#include "sbx/api/native/handlers.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

text::json_object with_record(std::string& out, const process::exit_record& record) {
    text::json_object object{out};
    object.merge("cpu_ms", record.cpu_ms);
    object.merge("duration_ms", record.duration_ms());
    object.merge("exit_code", record.exit_code);
    object.merge("max_rss_kb", record.max_rss_kb);
    object.merge("reason", name_of(record.reason));
    object.merge("signal", record.signal);
    object.merge("stderr_bytes", record.stderr_bytes);
    object.merge("stdout_bytes", record.stdout_bytes);
    object.merge("timed_out", record.reason == process::exit_reason::timeout);
    object.merge("truncated", record.truncated);
    return object;
}

}  // namespace

void write_exit_event(std::string& out, const process::exit_record& record) {
    with_record(out, record).add("event", "exit").close();
    out += '\n';
}

void write_entry(std::string& out, const process::entry& item) {
    const std::optional<process::exit_record>& record = item.run->record();
    text::json_object entry = record ? with_record(out, *record) : text::json_object{out};
    entry.add("cmd", text::raw_json{item.name.cmd_json});
    if (!record) entry.add("exit_code", text::raw_json{"null"});
    entry.add("id", item.name.id).add("pid", item.run->pid()).add("running", !record);
    entry.add("started_at_ms", unix_milliseconds(item.started_at)).add("tag", item.name.tag).close();
}

task<> send_whole_answer(http::exchange& request, sandbox::running& started) {
    const process::whole_output heard = co_await started.output.read_all(request.memory());
    const process::command& run = started.output.run();
    process::exit_record record = run.record().value();
    record.truncated =
        record.truncated || heard.has_gap;  // A replay may come after the oldest output has gone.
    std::string out;
    text::json_object answer = with_record(out, record);
    answer.add("id", started.entry->name.id);
    co_await send_data(request, answer.key("stderr"), heard.standard_error, form_of(run));
    co_await send_data(request, answer.key("stdout"), heard.standard_output, form_of(run));
    answer.close();
    co_await send_rest(request, out);
}

}  // namespace sbx::api

#include "sbx/api/native/exec_body.hpp"
#include "sbx/api/native/exit_json.hpp"
#include "sbx/api/native/handlers.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

// In the order of their numbers, from 1.
constexpr std::string_view signal_names[] = {
    "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
    "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
    "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};
constexpr int highest_signal = 64;

int parse_signal(const json_fields& body) {
    body.allow_only({"signal"});
    if (body.has("signal") && !body.has_text("signal"))
        return static_cast<int>(body.count("signal", 1, highest_signal).value_or(0));
    const std::string given = body.required_text("signal");
    if (const int number = text::parse_integer<int>(given).value_or(0);
        number >= 1 && number <= highest_signal)
        return number;
    const std::string_view name =
        std::string_view{given}.substr(text::equal_ignoring_case(given.substr(0, 3), "SIG") ? 3 : 0);
    for (std::size_t i = 0; i < std::size(signal_names); ++i) {
        if (text::equal_ignoring_case(name, signal_names[i])) return static_cast<int>(i + 1);
    }
    body.refuse("signal", "names no signal: " + text::quoted(given));
}

std::string_view process_id(const call& current) {
    const std::string_view id = current.captured[0];
    if (id.find_first_not_of("0123456789") == id.npos) {
        sys::fail_invalid(fmt::format("{} is an operating-system pid; use the process id, such as 'p-0'",
                                      text::quoted(id)));
    }
    return id;
}

[[noreturn]] void refuse_state(const process::entry& item, std::string_view state) {
    sys::fail(sys::cause::conflict, fmt::format("process {} {}", text::quoted(item.name.id),
                                                item.run->record() ? "has finished" : state));
}

task<std::shared_ptr<const process::entry>> started_process(const call& current) {
    auto item = named_process(current);
    co_await item->run->until_started();
    co_return item;
}

}  // namespace

std::shared_ptr<const process::entry> named_process(const call& current) {
    auto item = current.box->commands().find(process_id(current));
    if (!item) sys::fail(sys::cause::not_found, "no such process: " + text::quoted(current.captured[0]));
    return item;
}

task<> list_processes(call& current) {
    const bool all = current.query.flag("all").value_or(false);
    auto items = current.box->commands().all();
    std::erase_if(items, [all](const auto& item) {
        return !item->run->has_started() || !(all || item->name.background);
    });
    std::string out;
    text::append_json_array(out, items, [](std::string& to, const auto& item) { write_entry(to, *item); });
    co_await current.request.respond(out);
}

task<> get_process(call& current) {
    const double wait = current.query.seconds("wait", max_wait_seconds).value_or(0);
    const auto item = co_await started_process(current);
    current.request.note_command_started();
    if (wait > 0) co_await item->run->until_finished(io::after(from_seconds(wait)));
    std::string out;
    write_entry(out, *item);
    co_await current.request.respond(out);
}

task<> delete_process(call& current) {
    const auto item = current.box->commands().find(process_id(current));
    const bool was_running = item && !item->run->record();
    if (item) {
        co_await io::shielded(item->run->kill(process::exit_reason::killed));
        current.box->commands().forget(*item);
    }
    current.box->commands().forget_aged_out(process_id(current));
    co_await current.request.respond(text::json_of("id", current.captured[0], "killed", was_running));
}

task<> write_stdin(call& current) {
    const bool ends_input = current.query.flag("eof").value_or(false);
    const auto item = co_await started_process(current);
    process::input& input = item->run->standard_input();
    if (!input.is_open() || !item->run->keeps_stdin())
        refuse_state(*item, "has no open stdin; start it with keep_stdin or pty");
    std::uint64_t bytes = 0;
    for (std::string_view part = co_await current.request.read_some(); !part.empty();
         part = co_await current.request.read_some()) {
        if (!co_await input.write(part)) {
            current.box->require_open();
            refuse_state(*item, "closed its stdin before it took the whole body");
        }
        bytes += part.size();
    }
    if (ends_input) co_await input.send_end_of_file();
    co_await current.request.respond(text::json_of("bytes", bytes, "eof", ends_input, "id", item->name.id));
}

task<> signal_process(call& current) {
    const int number = parse_signal(co_await read_json(current.request));
    const auto item = co_await started_process(current);
    if (!item->run->signal(number)) refuse_state(*item, "has finished");
    co_await current.request.respond(text::json_of("id", item->name.id, "signal", number));
}

task<> resize_terminal(call& current) {
    const json_fields body = co_await read_json(current.request);
    for (const std::string_view name : {"rows", "cols"}) {
        if (!body.has(name)) body.refuse(name, "is required");
    }
    const process::terminal_size size = parse_terminal_size(body);
    const auto item = co_await started_process(current);
    if (!item->run->standard_input().is_terminal()) refuse_state(*item, "has no terminal; start it with pty");
    item->run->standard_input().resize(size);
    co_await current.request.respond(
        text::json_of("cols", size.cols, "id", item->name.id, "rows", size.rows));
}

}  // namespace sbx::api

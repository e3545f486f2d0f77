#include "sbx/api/native/exec_body.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

#include <algorithm>

namespace sbx::api {
namespace {

constexpr std::uint64_t default_answer_bytes = 16 << 20;
constexpr std::uint64_t max_cap_bytes = 64 << 20;  // Half of it waits in memory until the command ends.
constexpr std::size_t max_name_bytes = 256;

void parse_program(const json_fields& body, sandbox::exec_request& into) {
    if (!body.has("cmd")) body.refuse("cmd", "is required");
    const bool is_line = body.has_text("cmd");
    const std::string shell = body.has_text("shell") ? body.c_string("shell").value_or("") : "";
    if (shell.empty() && body.has_text("shell")) body.refuse("shell", "must not be empty");
    if ((!shell.empty() || body.flag("shell").value_or(is_line)) != is_line)
        body.refuse("shell", is_line ? "is false, so cmd must be an array"
                                     : "asks for a shell, so cmd must be a string");
    if (is_line) {
        sandbox::shell_line line{body.c_string("cmd").value_or(""), shell};
        text::append_json(into.name.cmd_json, line.text);
        into.program = std::move(line);
    } else {
        sandbox::argument_list argv = body.c_strings("cmd").value_or(sandbox::argument_list{});
        if (argv.empty()) body.refuse("cmd", "must not be empty");
        text::append_json(into.name.cmd_json, argv);
        into.program = std::move(argv);
    }
}

void parse_id(const json_fields& body, process::label& into) {
    const auto id = body.text("id");
    if (!id) return;
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    const auto is_allowed = [&](char c) {
        return is_letter(c) || std::string_view{"0123456789_.-"}.contains(c);
    };
    if (id->empty() || id->size() > 64 || !is_letter(id->front()) || !std::ranges::all_of(*id, is_allowed) ||
        id->starts_with("p-")) {
        body.refuse("id", "must be a letter, then up to 63 of A-Z, a-z, 0-9, '_', '.' and '-', and must not "
                          "start with 'p-'");
    }
    into.id = *id;
    into.fingerprint = auth::sha256(body.canonical()) + (into.background ? "b" : "f");
}

void parse_input_and_output(json_fields& body, answer_form form, process::run_options& into) {
    const std::string encoding = body.text("encoding").value_or("utf-8");
    into.format.is_text = !text::equal_ignoring_case(encoding, "base64");
    if (into.format.is_text && !text::equal_ignoring_case(encoding, "utf-8") &&
        !text::equal_ignoring_case(encoding, "utf8")) {
        body.refuse("encoding", "must be \"utf-8\" or \"base64\"");
    }
    into.input = body.take_text("stdin");
    if (into.input && !into.format.is_text) {
        into.input = text::from_base64(*into.input);
        if (!into.input) body.refuse("stdin", "is not valid base64");
    }
    into.keep_stdin = body.flag("keep_stdin").value_or(false);
    into.merge_stderr = body.flag("merge_stderr").value_or(false);
    into.terminal = body.object("pty").transform(parse_terminal_size);

    auto cap = body.count("max_output_bytes", 0, max_cap_bytes);
    if (!cap && form == answer_form::one_json) cap = default_answer_bytes;
    if (!cap) return;
    // Of a background command, nobody could read a longer tail than is kept.
    const std::uint64_t tail = std::min<std::uint64_t>(
        *cap / 2, form == answer_form::background ? process::output_log::kept_bytes : *cap);
    into.format.cap = {.head = *cap - tail, .tail = tail};
}

}  // namespace

process::terminal_size parse_terminal_size(const json_fields& size) {
    size.allow_only({"cols", "rows"});
    const process::terminal_size usual;
    return {static_cast<std::uint16_t>(size.count("rows", 1, UINT16_MAX).value_or(usual.rows)),
            static_cast<std::uint16_t>(size.count("cols", 1, UINT16_MAX).value_or(usual.cols))};
}

exec_body parse_exec_body(json_fields& body, placement where) {
    body.allow_only({"background", "cmd", "cwd", "encoding", "env", "grace", "id", "keep_stdin",
                     "max_output_bytes", "merge_stderr", "pty", "session", "shell", "stdin", "stream", "tag",
                     "timeout", "user"});
    exec_body parsed;
    sandbox::exec_request& request = parsed.request;
    if (!body.flag("stream").value_or(true)) parsed.form = answer_form::one_json;
    request.name.background = body.flag("background").value_or(false) || where == placement::background;
    if (request.name.background) parsed.form = answer_form::background;
    request.name.tag = body.text("tag");
    parse_program(body, request);
    parse_id(body, request.name);
    parse_input_and_output(body, parsed.form, request.options);

    request.env = body.variables("env").value_or(sandbox::environment{});
    request.cwd = body.c_string("cwd");
    request.user = body.c_string("user");
    request.session = body.text("session");
    if (request.session && (request.session->empty() || request.session->size() > max_name_bytes))
        body.refuse("session", "must be a name of 1 to 256 bytes");
    request.options.timeout = body.seconds("timeout");
    request.options.grace = body.seconds("grace").value_or(0s);
    request.options.keep_output = request.name.background || !request.name.id.empty();
    return parsed;
}

}  // namespace sbx::api

// What an exec or create body is parsed into must be safe to hand to the kernel, and within its bounds.

#include "sbx/api/native/create_fields.hpp"
#include "sbx/api/native/exec_body.hpp"
#include "sbx/text/strings.hpp"

#include "support/target.hpp"

namespace sbx::test {
namespace {

void check_c_strings(const std::vector<std::string>& items) {
    for (const std::string& item : items) require(!item.contains('\0'));
}

void check_variables(const sandbox::environment& env) {
    for (const auto& [name, value] : env) {
        require(!name.empty() && !name.contains('='));
        check_c_strings({name, value});
    }
}

void check_exec(const api::json_fields& body, const api::exec_body& parsed) {
    const sandbox::exec_request& request = parsed.request;
    const auto echoed = api::json_fields::parse(fmt::format("{{\"cmd\":{}}}", request.name.cmd_json));
    require(echoed.canonical("cmd") == body.canonical("cmd"));
    const auto* line = std::get_if<sandbox::shell_line>(&request.program);
    const auto words =
        line != nullptr ? std::vector{line->text} : std::get<sandbox::argument_list>(request.program);
    require(!words.empty());
    check_c_strings(words);
    check_c_strings({request.cwd.value_or(""), request.user.value_or("")});
    check_variables(request.env);

    const process::run_options& options = request.options;
    for (const auto delay : {options.timeout.value_or(0s), options.grace})
        require(delay >= 0s && delay < io::clock::duration::max() / 4);
    require(!options.terminal || (options.terminal->rows > 0 && options.terminal->cols > 0));
    require(options.format.cap || parsed.form != api::answer_form::one_json);
    if (const auto asked = body.count("max_output_bytes"))
        require(options.format.cap.value().head + options.format.cap.value().tail <= *asked);

    const std::string& id = request.name.id;
    if (id.empty()) return;
    require(options.keep_output && id.size() <= 64 && !id.starts_with("p-") &&
            id.find_first_of("/?%") == id.npos);
    // A retry that a client has written out differently is still the same request.
    auto rewritten = api::json_fields::parse(body.canonical());
    const auto again = api::parse_exec_body(rewritten, api::placement::as_asked);
    require(again.request.name.fingerprint == request.name.fingerprint);
}

void check_create(const api::json_fields& body, const sandbox::settings& chosen) {
    require(chosen.max_procs >= 1 && chosen.max_procs <= 4096);
    require(chosen.max_mem_mb >= 1 && chosen.max_mem_mb <= 1 << 20);
    check_variables(chosen.env);
    check_c_strings(chosen.read_paths);
    check_c_strings(chosen.writable);
    // A policy is enforced or refused, never ignored.
    const std::string_view usual_network = chosen.image ? R"({"allow":["*"]})" : R"("all")";
    if (body.has_object("network")) {
        require(chosen.network.allowed.as_given() == body.object("network").value().c_strings("allow"));
    } else {
        require(text::equal_ignoring_case(body.has("network") ? body.canonical("network") : usual_network,
                                          api::json_of(chosen.network)));
    }
    require(text::equal_ignoring_case(body.text("view").value_or(chosen.image ? "private" : "shared"),
                                      chosen.has_private_view() ? "private" : "shared"));
    require(chosen.image.value_or("") == body.text("image").value_or(""));
    require(chosen.listen == body.flag("listen").value_or(false));
    require(chosen.shared_tmp == body.flag("shared_tmp").value_or(false));
}

}  // namespace

void fuzz(std::string_view input) {
    const auto body = unless_refused([&] { return api::json_fields::parse(input); });
    if (!body) return;
    auto consumed = api::json_fields::parse(input);
    if (const auto exec = unless_refused([&] { return parse_exec_body(consumed, api::placement::as_asked); }))
        check_exec(*body, *exec);
    if (const auto chosen = unless_refused([&] { return api::parse_settings(*body, {}); }))
        check_create(*body, *chosen);
}

}  // namespace sbx::test

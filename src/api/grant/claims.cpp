#include "sbx/api/grant/claims.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/auth/grant.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

constexpr std::uint64_t clock_skew_seconds = 30;

std::string hash_of(std::string_view canonical) {
    return text::to_hex(auth::sha256(canonical));
}

std::string canonical_or(const json_fields& body, std::string_view name, std::string_view absent) {
    return body.has(name) ? body.canonical(name) : std::string{absent};
}

}  // namespace

limit_values parse_limits(const std::optional<json_fields>& given) {
    limit_values values;
    if (!given) return values;
    given->allow_only({"as", "cpu", "fsize", "nofile", "nproc"});
    for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = given->count(limit_kinds[i].key, 0, UINT64_MAX);
    return values;
}

std::optional<isolation> parse_isolation(std::string_view name) noexcept {
    for (const isolation mode : {isolation::process, isolation::container}) {
        if (text::equal_ignoring_case(name, name_of(mode))) return mode;
    }
    return std::nullopt;
}

std::string_view name_of(isolation mode) noexcept {
    return mode == isolation::container ? "container" : "process";
}

claims parse_claims(std::string payload, double now, std::uint64_t ttl_seconds) try {
    const json_fields fields = json_fields::parse(payload, "its payload");
    const auto expires = fields.number("exp");
    if (!expires) fields.refuse("exp", "is required");
    if (*expires < now) sys::fail_invalid("it has expired");
    if (*expires > now + static_cast<double>(ttl_seconds + clock_skew_seconds))
        fields.refuse("exp", "is further ahead than SANDBOX_AUTH_TTL_SECONDS allows");
    claims parsed{std::move(payload),
                  *expires,
                  fields.text("body_hash"),
                  fields.text("file_op_hash"),
                  fields.text("input_hash"),
                  parse_limits(fields.object("rlimit_overrides")),
                  {},
                  fields};
    if (parsed.body_hash && parsed.file_op_hash) sys::fail_invalid("it has both body_hash and file_op_hash");
    if (const auto mode = fields.text("isolation_mode")) {
        parsed.isolated_by = parse_isolation(*mode);
        if (!parsed.isolated_by) fields.refuse("isolation_mode", "must be \"process\" or \"container\"");
    }
    return parsed;
} catch (const sys::failure& error) {
    sys::fail(sys::cause::unauthorized, fmt::format("the grant is refused: {}", error.what()));
}

std::string exec_hash(const json_fields& body) {
    if (body.has("argv") == body.has("code"))
        sys::fail_invalid("give exactly one of the fields 'argv' and 'code'");
    const std::string program = body.has("argv")
                                    ? "\"argv\":" + body.canonical("argv")
                                    : fmt::format("\"code\":{},\"language\":{}", body.canonical("code"),
                                                  canonical_or(body, "language", "\"python\""));
    return hash_of(fmt::format("{{{},\"stdin\":{}}}", program, body.canonical("stdin")));
}

std::string file_operation_hash(std::string_view operation, const json_fields& body) {
    if (operation != "list") body.required_text("path");
    return hash_of(
        fmt::format("{{\"op\":\"{}\",\"path\":{}}}", operation, canonical_or(body, "path", "\".\"")));
}

std::string exec_input_hash(const json_fields& body) {
    return hash_of(fmt::format("{{\"env\":{},\"workdir\":{}}}", canonical_or(body, "env", "{}"),
                               body.canonical("workdir")));
}

std::string write_input_hash(const json_fields& body) {
    if (!body.has("content_b64")) body.refuse("content_b64", "is required");
    return hash_of(fmt::format("{{\"content_b64\":{}}}", body.canonical("content_b64")));
}

std::string sign_request(std::string_view action, std::string_view request, std::string_view extra_claims,
                         std::uint64_t expires, std::string_view secret) {
    const json_fields body = json_fields::parse(request, "the request on stdin");
    std::string own;
    text::json_object payload{own};
    if (action == "exec") {
        payload.add("body_hash", exec_hash(body)).add("input_hash", exec_input_hash(body));
    } else if (action == "read" || action == "write" || action == "list" || action == "stat") {
        payload.add("file_op_hash", file_operation_hash(action, body));
        if (action == "write") payload.add("input_hash", write_input_hash(body));
    } else if (action != "cancel") {
        sys::fail_invalid(
            fmt::format("cannot sign {}: the actions are exec, read, write, list, stat and cancel",
                        text::quoted(action)));
    }
    payload.add("exp", expires).close();
    const json_fields defaults = json_fields::parse(own);
    return auth::seal_grant(json_fields::parse(extra_claims, "--claims").canonical(&defaults), secret);
}

double unix_seconds_now() noexcept {
    return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
}

}  // namespace sbx::api

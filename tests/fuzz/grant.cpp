// The input is tried as a grant, as the payload of a well-signed one, and as a request to be signed.

#include "sbx/auth/grant.hpp"
#include "sbx/api/grant/claims.hpp"

#include "support/target.hpp"

namespace sbx::test {
namespace {

constexpr double now = 1000;
constexpr std::uint64_t ttl = 30;
constexpr std::uint64_t skew = 30;

std::optional<api::claims> admit(std::string_view grant) try {
    return api::parse_claims(auth::open_grant(grant, {"new", "old"}).payload, now, ttl);
} catch (const sys::failure& error) {
    require(error.kind() == sys::cause::unauthorized);
    return std::nullopt;
}

void check_as_payload(std::string_view payload) {
    const std::string grant = auth::seal_grant(payload, "old");
    require(auth::open_grant(grant, {"new", "old"}).payload == payload);
    const auto granted = admit(grant);
    if (!granted) return;
    require(granted->expires >= now && granted->expires <= now + ttl + skew);
    require(!granted->body_hash || !granted->file_op_hash);

    require(!admit(auth::seal_grant(payload, "other")));
    std::string changed = grant;
    changed[std::hash<std::string>{}(grant) % grant.size()] ^= 1;
    require(!admit(changed));
}

void check_as_request(std::string_view request, const api::json_fields& body) {
    const auto sign = [&](std::string_view action) {
        return unless_refused([&] { return api::sign_request(action, request, "", 1010, "new"); });
    };
    // Neither spacing nor the order of the fields may change a hash.
    const auto rewritten = api::json_fields::parse(body.canonical());
    if (const auto grant = sign("exec")) {
        require(admit(*grant).value().body_hash == api::exec_hash(rewritten));
        require(admit(*grant).value().input_hash == api::exec_input_hash(rewritten));
    }
    if (const auto grant = sign("write"))
        require(admit(*grant).value().input_hash == api::write_input_hash(rewritten));
    if (const auto grant = sign("read")) {
        const auto hash = admit(*grant).value().file_op_hash;
        require(hash == api::file_operation_hash("read", rewritten));
        require(hash != api::file_operation_hash("write", rewritten));
    }
}

}  // namespace

void fuzz(std::string_view input) {
    require(!admit(input));
    check_as_payload(input);
    if (const auto body = unless_refused([&] { return api::json_fields::parse(input); }))
        check_as_request(input, *body);
}

}  // namespace sbx::test

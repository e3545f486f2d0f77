#include "sbx/auth/grant.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::auth {
namespace {

std::string signature_of(std::string_view encoded_payload, std::string_view secret) {
    return text::to_base64(hmac_sha256(secret, encoded_payload), text::base64_style::url_unpadded);
}

}  // namespace

std::string seal_grant(std::string_view payload, std::string_view secret) {
    const std::string encoded = text::to_base64(payload, text::base64_style::url_unpadded);
    return fmt::format("{}.{}", encoded, signature_of(encoded, secret));
}

opened_grant open_grant(std::string_view grant, const std::vector<std::string>& secrets) {
    std::string_view signature = grant;
    const std::string_view encoded = text::take_until(signature, '.');
    if (signature.empty())
        sys::fail(sys::cause::unauthorized, "the grant is not of the form <payload>.<signature>");
    for (std::size_t i = 0; i < secrets.size(); ++i) {
        if (!same_secret(signature, signature_of(encoded, secrets[i]))) continue;
        auto payload = text::from_base64(encoded);
        if (!payload) sys::fail(sys::cause::unauthorized, "the grant's payload is not base64url");
        return {*std::move(payload), i};
    }
    sys::fail(sys::cause::unauthorized, "the grant's signature is wrong");
}

void grant_pins::pin(std::string_view payload, double expires, std::string_view used_with, double now) {
    // Checked again here: a slow body could otherwise outlast its grant's pin.
    if (expires < now) sys::fail(sys::cause::unauthorized, "the grant has expired");
    while (!pins_.empty() && pins_.begin()->first.first < now) pins_.erase(pins_.begin());
    const std::string digest = sha256(used_with);
    if (pins_.try_emplace({expires, sha256(payload)}, digest).first->second != digest) {
        sys::fail(sys::cause::unauthorized, "the grant was first used with another env, workdir or content");
    }
}

}  // namespace sbx::auth

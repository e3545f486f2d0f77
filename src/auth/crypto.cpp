#include "sbx/auth/crypto.hpp"

#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include <openssl/crypto.h>

#include <mutex>

// A static libcrypto calls this from `.init`, which zig's musl does not run. Without it, SHA-256 does not use
// the processor's instructions, and is a quarter as fast.
extern "C" [[gnu::weak]] void OPENSSL_cpuid_setup();  // NOLINT(readability-identifier-naming)

namespace sbx::auth {

// OpenSSL's one-call SHA256() and HMAC() would bring in its providers, which are megabytes.
sha256_stream::sha256_stream() noexcept {
    static std::once_flag probed;
    if (OPENSSL_cpuid_setup != nullptr) std::call_once(probed, OPENSSL_cpuid_setup);
    SHA256_Init(&state_);
}

void sha256_stream::add(std::string_view bytes) noexcept {
    SHA256_Update(&state_, bytes.data(), bytes.size());
}

std::string sha256_stream::finish() {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256_Final(digest, &state_);
    return {std::begin(digest), std::end(digest)};
}

std::string sha256(std::string_view bytes) {
    sha256_stream hash;
    hash.add(bytes);
    return hash.finish();
}

// RFC 2104.
std::string hmac_sha256(std::string_view key, std::string_view message) {
    std::string block = key.size() > SHA256_CBLOCK ? sha256(key) : std::string{key};
    block.resize(SHA256_CBLOCK);
    const auto masked = [&](char mask) {
        std::string pad = block;
        for (char& byte : pad) byte = static_cast<char>(byte ^ mask);
        return pad;
    };
    return sha256(masked(0x5c) + sha256(masked(0x36).append(message)));
}

bool same_secret(std::string_view given, std::string_view expected) noexcept {
    return given.size() == expected.size() && CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0;
}

std::string derive_token(std::string_view hf_token, std::string_view nonce) {
    return text::to_hex(hmac_sha256(hf_token, fmt::format("hf-sandbox:{}", nonce)));
}

}  // namespace sbx::auth

#pragma once

#include <openssl/sha.h>

#include <string>
#include <string_view>

namespace sbx::auth {

// For bytes that come in parts.
class sha256_stream {
public:
    sha256_stream() noexcept;
    void add(std::string_view bytes) noexcept;
    std::string finish();

private:
    SHA256_CTX state_{};
};

// These give 32 raw bytes.
std::string sha256(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view message);

// Takes the same time wherever they differ.
bool same_secret(std::string_view given, std::string_view expected) noexcept;

// The server's token, as Hugging Face's client derives it.
std::string derive_token(std::string_view hf_token, std::string_view nonce);

}  // namespace sbx::auth

#include "sbx/images/image.hpp"

#include "sbx/auth/crypto.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>
#include <cctype>

namespace sbx::images {

std::uint64_t image::size() const noexcept {
    std::uint64_t bytes = 0;
    for (const layer_ptr& one : layers) bytes += one->size.value_or(0);
    return bytes;
}

std::string short_name(std::string_view name) {
    constexpr std::size_t max_name_bytes = 255;
    const auto fits = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::string_view{"_.-/:@+"}.contains(static_cast<char>(letter));
    };
    if (name.empty() || name.size() > max_name_bytes || !std::ranges::all_of(name, fits))
        sys::fail_invalid(
            fmt::format("{} is not an image's name: that is 1 to {} letters, digits and _.-/:@+",
                        text::quoted(name), max_name_bytes));
    for (const std::string_view implied : {"docker.io/", "library/"}) {
        if (name.starts_with(implied)) name.remove_prefix(implied.size());
    }
    constexpr std::string_view default_tag = ":latest";
    if (name.ends_with(default_tag)) name.remove_suffix(default_tag.size());
    return std::string{name};
}

std::string digest_from(std::string_view hash) {
    return "sha256:" + text::to_hex(hash);
}

std::string digest_of(std::string_view bytes) {
    return digest_from(auth::sha256(bytes));
}

}  // namespace sbx::images

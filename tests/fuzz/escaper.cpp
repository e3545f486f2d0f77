// The escaper must agree with nlohmann/json, however a pipe splits the bytes and whatever the cap.

#include "../unit/support/output.hpp"
#include "support/target.hpp"

void sbx::test::fuzz(std::string_view input) {
    if (input.size() < 3) return;
    const auto setting = [input](std::size_t i) -> std::size_t {
        return static_cast<unsigned char>(input[i]);
    };
    const std::string_view bytes = input.substr(3);
    const std::string expected = reference_escaped(bytes);
    require(escaped(bytes) == expected);
    const std::string padding(1024, 'x');  // Long text takes wider instructions.
    require(escaped(std::string{bytes} + padding) == expected + padding);

    std::vector<std::string_view> reads;
    for (std::size_t at = 0; at < bytes.size(); at += reads.back().size())
        reads.push_back(bytes.substr(at, 1 + setting(0)));
    const hearing whole = hear(reads, {});
    require(whole.before_gap == bytes && whole.json == expected);

    const process::output_cap cap{setting(1), setting(2)};
    const hearing capped = hear(reads, {true, cap});
    require(capped.truncated == (bytes.size() > cap.head + cap.tail));
    require(bytes.starts_with(capped.before_gap) && bytes.ends_with(capped.after_gap));
    require(capped.before_gap.size() + capped.gap + capped.after_gap.size() == bytes.size());
    if (!capped.truncated) return require(capped.json == expected);
    require(capped.before_gap.size() <= cap.head && cap.head <= capped.before_gap.size() + 3);
    require(capped.after_gap.size() <= cap.tail && cap.tail <= capped.after_gap.size() + 3);
}

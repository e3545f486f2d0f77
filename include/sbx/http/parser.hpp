#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::http {

inline constexpr std::size_t max_head_bytes = 64 << 10;  // Beyond this: 431.

enum class framing : std::uint8_t { length, chunked, until_close };

struct field {
    std::string name;
    std::string value;
};

// The start line and fields of a request or a response.
struct head {
    std::string method;
    std::string target;
    int status = 0;
    std::string reason;
    bool is_http_1_0 = false;
    std::vector<field> fields;
    bool keep_alive = false;
    bool upgrade = false;
    framing body = framing::length;
    std::uint64_t length = 0;

    std::optional<std::string_view> find(std::string_view name) const noexcept;
    void remove(std::string_view name);
    void set(std::string_view name, std::string value);
};

enum class message : std::uint8_t { request, response, response_to_head };

// Beast's parser, behind an interface that costs nothing to include. It parses one head and, if the
// body is chunked, that too. Malformed or ambiguous input throws.
class parser {
public:
    // Fills in `into`, which must outlive it.
    static std::unique_ptr<parser> make(message kind, head& into);
    virtual ~parser() = default;

    // Each returns how many bytes it used. The rest must be given again, with more.
    virtual std::size_t put_head(std::string_view bytes) = 0;
    virtual std::size_t put_chunks(std::string_view bytes, std::string& decoded) = 0;

    virtual bool has_head() const = 0;
    virtual bool has_last_chunk() const = 0;
};

}  // namespace sbx::http

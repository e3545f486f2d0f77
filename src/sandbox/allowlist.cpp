#include "sbx/sandbox/allowlist.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <arpa/inet.h>

#include <algorithm>

namespace sbx::sandbox {
namespace {

namespace ip = io::asio::ip;

constexpr std::size_t max_rules = 1024;
constexpr std::size_t max_name_bytes = 253;
constexpr std::size_t max_label_bytes = 63;

struct host_and_port {
    std::string host;
    std::uint16_t port = 0;
};

// A port follows the only colon, or the last one after brackets.
host_and_port split_port(std::string_view given) {
    std::string text = text::lower_case(given);
    const std::size_t colon = text.rfind(':');
    const bool has_port =
        colon != text.npos && (text.starts_with('[') ? colon > text.find(']') : colon == text.find(':'));
    host_and_port parts{text.substr(0, has_port ? colon : text.npos)};
    if (has_port)
        parts.port = text::parse_integer<std::uint16_t>(std::string_view{text}.substr(colon + 1)).value_or(0);
    if (has_port && parts.port == 0) sys::fail_invalid("its port must be from 1 to 65535");
    // `*.` is more likely a template with an empty domain than a wish for everything.
    if (parts.host.ends_with('.') && parts.host != "*.") parts.host.pop_back();
    return parts;
}

std::optional<io::address> parse_plain_address(std::string_view text) {
    const bool has_brackets = text.starts_with('[') && text.ends_with(']');
    if (has_brackets) text = text.substr(1, text.size() - 2);
    if (text.find_first_not_of("0123456789abcdef.:") != text.npos || (has_brackets && !text.contains(':')))
        return std::nullopt;
    return io::parse_address(text);
}

// Resolvers take such a name for an address, in octal, hex or fewer than four parts.
bool ends_in_a_number(std::string_view name) {
    const std::string_view last = name.substr(name.rfind('.') + 1);
    return last.starts_with("0x") ? last.find_first_not_of("0123456789abcdef", 2) == last.npos
                                  : last.find_first_not_of("0123456789") == last.npos;
}

void require_name(std::string_view name) {
    bool fits = !name.empty() && !name.ends_with('.') && name.size() <= max_name_bytes &&
                name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == name.npos;
    for (std::string_view rest = name; fits && !rest.empty();) {
        const std::size_t size = text::take_until(rest, '.').size();
        fits = size > 0 && size <= max_label_bytes;
    }
    if (!fits) sys::fail_invalid("it is neither an address nor a host name in ASCII");
}

std::optional<address_range> parse_range(std::string text) {
    // The brackets may hold the prefix too.
    if (text.starts_with('[') && text.ends_with(']') && text.contains('/'))
        text = text.substr(1, text.size() - 2);
    std::string_view rest = text;
    const auto first = parse_plain_address(text::take_until(rest, '/'));
    if (!first) return std::nullopt;
    const unsigned width = first->is_v4() ? 32 : 128;
    const unsigned bits =
        text.contains('/') ? text::parse_integer<unsigned>(rest).value_or(width + 1) : width;
    if (bits > width) sys::fail_invalid(fmt::format("its prefix must be from 0 to {} bits", width));
    const io::address judged = judged_as(*first);
    const unsigned outer_bits = first->is_v4() ? 0 : first->to_v6().to_bytes()[0] == 0x20 ? 16 : 96;
    if (!judged.is_v4() || bits < outer_bits) return address_range{*first, bits};
    return address_range{judged, std::min(bits - outer_bits, 32U)};
}

}  // namespace

egress_target egress_target::parse(std::string_view authority, std::uint16_t default_port) try {
    auto [host, port] = split_port(authority);
    if (port == 0 && default_port == 0) sys::fail_invalid("it has no port");
    egress_target wanted{host, parse_plain_address(host), port != 0 ? port : default_port};
    if (!wanted.number) require_name(host);
    if (in_addr number{}; !wanted.number && ends_in_a_number(host)) {
        if (::inet_aton(host.c_str(), &number) == 0)
            sys::fail_invalid("it ends in a number, and is no address");
        wanted.number = ip::address_v4{ntohl(number.s_addr)};
    }
    if (wanted.number) wanted.host = wanted.number->to_string();
    return wanted;
} catch (const sys::failure& error) {
    sys::fail_invalid(fmt::format("cannot connect to {}: {}", text::quoted(authority), error.what()));
}

std::string egress_target::shown() const {
    return number ? io::to_string({*number, port}) : fmt::format("{}:{}", host, port);
}

allowlist::rule allowlist::parse_rule(std::string_view text) try {
    if (text.contains("://")) sys::fail_invalid("give the host alone, with no scheme or path");
    const auto [host, port] = split_port(text::trim(text));
    if (host == "*") return {.port = port};
    if (const auto range = parse_range(host)) return {.what = kind::addresses, .range = *range, .port = port};
    const bool is_wildcard = host.starts_with("*.");
    require_name(std::string_view{host}.substr(is_wildcard ? 2 : 0));
    if (ends_in_a_number(host))
        sys::fail_invalid("write an address as four decimal numbers, such as 10.0.0.0/8");
    return {.what = is_wildcard ? kind::names_below : kind::name,
            .name = host.substr(is_wildcard ? 1 : 0),
            .port = port};
} catch (const sys::failure& error) {
    sys::fail_invalid(fmt::format("has the bad rule {}: {}", text::quoted(text), error.what()));
}

allowlist::allowlist(std::vector<std::string> rules) {
    if (rules.size() > max_rules) sys::fail_invalid(fmt::format("may hold at most {} rules", max_rules));
    contents parsed{.given = std::move(rules)};
    for (const std::string& text : parsed.given) parsed.rules.push_back(parse_rule(text));
    shared_ = std::make_shared<contents>(std::move(parsed));
}

bool allowlist::has_rule(kind what, const egress_target& wanted, const io::address& judged) const {
    return std::ranges::any_of(shared_->rules, [&](const rule& one) {
        if (one.what != what || (one.port != 0 && one.port != wanted.port)) return false;
        switch (what) {
            case kind::anything: return true;
            case kind::names_below: return !wanted.number && wanted.host.ends_with(one.name);
            case kind::name: return !wanted.number && wanted.host == one.name;
            case kind::addresses: return one.range.contains(judged);
        }
        std::unreachable();
    });
}

bool allowlist::may_allow(const egress_target& wanted) const {
    if (wanted.number) return allows(wanted, *wanted.number, whose::anothers);
    return has_rule(kind::anything, wanted) || has_rule(kind::names_below, wanted) ||
           has_rule(kind::name, wanted);
}

bool allowlist::allows(const egress_target& wanted, const io::address& found, whose owner) const {
    const io::address judged = judged_as(found);
    const address_scope scope = scope_of(judged);
    if (scope == address_scope::public_network && owner == whose::anothers &&
        (has_rule(kind::anything, wanted) || has_rule(kind::names_below, wanted)))
        return true;
    if (wanted.number) return has_rule(kind::addresses, wanted, judged);
    return has_rule(kind::name, wanted) &&
           (scope != address_scope::local || has_rule(kind::addresses, wanted, judged));
}

}  // namespace sbx::sandbox

#include "sbx/api/native/create_fields.hpp"

#include "sbx/images/image.hpp"

#include <variant>

namespace sbx::api {
namespace {

using sandbox::settings;

constexpr std::size_t max_env_bytes = 64 << 10;
constexpr std::size_t max_paths = 64;

struct create_field {
    std::string_view name;
    std::variant<bool settings::*, std::uint64_t settings::*, std::vector<std::string> settings::*,
                 std::optional<std::string> settings::*, sandbox::environment settings::*,
                 sandbox::network_choice settings::*, sandbox::view_kind settings::*>
        member;
    shown_to reader = shown_to::creator;
    std::uint64_t least = 0;  // For a number.
    std::uint64_t most = 0;
};

// Sorted, as answers are.
constexpr create_field create_fields[] = {
    {"env", &settings::env, shown_to::nobody},
    {"from", &settings::from},
    {"idle_timeout_secs", &settings::idle_timeout_secs, shown_to::inspector, 0, 1'000'000'000},
    {"image", &settings::image},
    {"listen", &settings::listen},
    {"max_mem_mb", &settings::max_mem_mb, shown_to::inspector, 1, 1 << 20},
    {"max_procs", &settings::max_procs, shown_to::inspector, 1, 4096},
    {"network", &settings::network},
    {"read_paths", &settings::read_paths},
    {"shared_tmp", &settings::shared_tmp},
    {"view", &settings::view},
    {"writable", &settings::writable},
};

// In the order of the enumerators.
constexpr std::array<std::string_view, 2> words_for(sandbox::view_kind /*any*/) {
    return {"shared", "private"};
}

template <class Value>
void parse_field(const json_fields& body, const create_field& field, Value& into) {
    if constexpr (std::is_enum_v<Value>) {
        const auto words = words_for(into);
        const std::string given = body.has_text(field.name) ? body.required_text(field.name) : "";
        const auto found =
            std::ranges::find_if(words, [&](auto word) { return text::equal_ignoring_case(word, given); });
        if (found == words.end())
            body.refuse(field.name, fmt::format("must be \"{}\" or \"{}\"; nothing else is enforced",
                                                words[0], words[1]));
        into = static_cast<Value>(found - words.begin());
    } else if constexpr (std::same_as<Value, sandbox::network_choice>) {
        into = parse_network(body, field.name);
    } else if constexpr (std::same_as<Value, bool>) {
        into = body.flag(field.name).value();
    } else if constexpr (std::same_as<Value, std::uint64_t>) {
        into = body.count(field.name, field.least, field.most).value();
    } else if constexpr (std::same_as<Value, std::vector<std::string>>) {
        into = body.c_strings(field.name).value();
        if (into.size() > max_paths)
            body.refuse(field.name, fmt::format("may hold at most {} paths", max_paths));
    } else if constexpr (std::same_as<Value, sandbox::environment>) {
        into = body.variables(field.name).value();
    } else {
        into = body.text(field.name);
    }
}

// An image takes the place of all that the other kinds of sandbox choose about their files.
void settle_kind(const json_fields& body, settings& chosen,
                 const std::optional<std::string>& inherited_image) {
    if (chosen.image == "") chosen.image.reset();
    if (chosen.from &&
        chosen.image.transform(images::short_name) != inherited_image.transform(images::short_name))
        body.refuse("image", "cannot differ from that of the sandbox in 'from'");
    if (chosen.image) {
        for (const std::string_view name : {"read_paths", "shared_tmp", "view", "writable"}) {
            if (body.has(name))
                body.refuse(name, "does not go with 'image', which gives a sandbox all its files");
        }
        images::short_name(*chosen.image);
        chosen.read_paths = chosen.writable = {};
        chosen.shared_tmp = false;
        chosen.view = sandbox::view_kind::own;
    } else if (inherited_image && !body.has("view")) {
        chosen.view = sandbox::view_kind::shared;
    }
    if (!chosen.network.is_default) return;
    chosen.network =
        chosen.image ? sandbox::network_choice{confine::network_access::allowlist, sandbox::allowlist{{"*"}}}
                     : sandbox::network_choice{};
}

}  // namespace

sandbox::network_choice parse_network(const json_fields& body, std::string_view name) {
    constexpr std::string_view expected =
        R"(must be "all", "none" or {"allow":[rule, ...]}; nothing else is enforced)";
    if (body.has_text(name)) {
        const std::string word = text::lower_case(body.required_text(name));
        if (word != "all" && word != "none") body.refuse(name, expected);
        return {word == "all" ? confine::network_access::all : confine::network_access::none, {}, false};
    }
    if (!body.has_object(name)) body.refuse(name, expected);
    const json_fields given = body.object(name).value();
    given.allow_only({"allow"});
    auto rules = given.c_strings("allow");
    if (!rules) body.refuse(name, expected);
    try {
        return {confine::network_access::allowlist, sandbox::allowlist{*std::move(rules)}, false};
    } catch (const sys::failure& error) {
        given.refuse("allow", error.what());
    }
}

std::string json_of(const sandbox::network_choice& network) {
    switch (network.access) {
        case confine::network_access::all: return R"("all")";
        case confine::network_access::none: return R"("none")";
        case confine::network_access::allowlist: return text::json_of("allow", network.allowed.as_given());
    }
    std::unreachable();
}

settings parse_settings(const json_fields& body, settings base) {
    std::vector<std::string_view> names{"count"};
    for (const create_field& field : create_fields) names.push_back(field.name);
    body.allow_only(names);
    base.from.reset();
    const std::optional<std::string> inherited_image = base.image;
    sandbox::environment inherited = std::exchange(base.env, {});
    for (const create_field& field : create_fields) {
        if (body.has(field.name))
            std::visit([&](auto member) { parse_field(body, field, base.*member); }, field.member);
    }
    base.env.merge(inherited);
    std::size_t env_bytes = 0;
    for (const auto& [name, value] : base.env) env_bytes += name.size() + value.size();
    if (env_bytes > max_env_bytes) body.refuse("env", "is larger than 64 KiB");
    settle_kind(body, base, inherited_image);
    if (!base.has_private_view() && !body.has("writable"))
        base.writable.clear();  // It came with the source's view.
    return base;
}

void merge_settings(text::json_object& out, const settings& chosen, shown_to reader) {
    for (const create_field& field : create_fields) {
        const auto write = [&]<class Value>(Value settings::* member) {
            if constexpr (std::is_enum_v<Value>) {
                out.merge(field.name, words_for(chosen.*member).at(std::to_underlying(chosen.*member)));
            } else if constexpr (std::same_as<Value, sandbox::network_choice>) {
                out.merge(field.name, text::raw_json{json_of(chosen.*member)});
            } else if constexpr (!std::same_as<Value, sandbox::environment>) {
                out.merge(field.name, chosen.*member);
            }
        };
        if (reader >= field.reader) std::visit(write, field.member);
    }
}

}  // namespace sbx::api

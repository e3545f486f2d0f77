#pragma once

#include "sbx/api/json_fields.hpp"
#include "sbx/sandbox/request.hpp"

#include <cstdint>

namespace sbx::api {

enum class answer_form : std::uint8_t { stream, one_json, background };

struct exec_body {
    sandbox::exec_request request;
    answer_form form = answer_form::stream;
};

enum class placement : std::uint8_t { as_asked, background };

// The body of `exec` and of `processes`, in dedicated and pool mode. Takes `stdin` out of it.
exec_body parse_exec_body(json_fields& body, placement where);

process::terminal_size parse_terminal_size(const json_fields& size);

}  // namespace sbx::api

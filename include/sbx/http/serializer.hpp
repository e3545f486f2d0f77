#pragma once

#include "sbx/http/parser.hpp"

namespace sbx::http {

// Beast's writing of a head: a request's if it has a method, and otherwise a response's, which gets a Date.
// A `chunked` body is declared; any other framing must be among the fields.
std::string serialize(const head& message);

}  // namespace sbx::http

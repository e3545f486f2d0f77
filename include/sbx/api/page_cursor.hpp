#pragma once

#include "sbx/files/listing.hpp"

#include <string>
#include <string_view>

// A listing's `next`. It is the last name itself, unless JSON or a request's head could not carry that. No
// name starts with a slash, so a slash marks the other forms.
namespace sbx::api {

std::string cursor_after(std::string_view name);

// May have to search the tree, so it belongs on a worker.
std::string name_in_cursor(std::string_view cursor, const files::path& listed, files::reach how_far);

}  // namespace sbx::api

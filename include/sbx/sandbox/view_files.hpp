#pragma once

#include "sbx/sandbox/sandbox.hpp"

namespace sbx::sandbox {

// The files of a private view, as its commands see them. Good for one request: the view ends with its keeper.
task<files::root> files_of_view(const sandbox& box);

}  // namespace sbx::sandbox

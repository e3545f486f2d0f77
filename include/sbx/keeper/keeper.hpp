#pragma once

#include "sbx/confine/confinement.hpp"
#include "sbx/sys/fd.hpp"

namespace sbx::keeper {

// The life of one sandbox's parent process, once it is confined: starts commands and reports their
// ends until the server closes the socket, then kills whatever is left and waits for it.
void keep(sys::fd_view server, const confine::confinement& confined);

}  // namespace sbx::keeper

#pragma once

#include <cstddef>
#include <istream>
#include <ostream>
#include <string>

#include "system.hpp"

namespace load {

struct drive_settings {
    endpoint server;
    std::size_t clients = 1;
    /// Requests in one job. A client takes the next job when it has finished its last. In a job,
    /// `@id@` and `@token@` stand for those JSON fields of its first answer.
    std::size_t steps = 1;
    std::size_t keep_bytes = 0;
    bool connection_per_job = false;
    /// The file that large bodies are sent from, with `sendfile`.
    std::string payload;
};

/// Reads every request, sends them all from one thread, and only then writes what came back, so that
/// neither making nor checking them competes with the server.
///
///     request:  TEXT_BYTES PAYLOAD_OFFSET PAYLOAD_BYTES \n TEXT
///     result:   START_NS END_NS STATUS BODY_BYTES KEPT_BYTES \n KEPT
void drive(const drive_settings& settings, std::istream& requests, std::ostream& results);

}  // namespace load

#pragma once

#include "sbx/app/settings.hpp"

#include <string>

namespace sbx::app {

// Each puts one mode together, and serves it until shutdown.
task<> serve(const settings& common, const dedicated_settings& chosen);
task<> serve(const settings& common, const pool_settings& chosen);
task<> serve(const settings& common, const grant_settings& chosen);

// Why pool mode cannot run here; empty if it can.
std::string pool_obstacle(int landlock_abi, int least_abi);

}  // namespace sbx::app

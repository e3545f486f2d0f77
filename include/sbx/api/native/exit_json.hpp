#pragma once

#include "sbx/api/events.hpp"
#include "sbx/sandbox/sandbox.hpp"

#include <string>

// The three shapes that hold a command's exit record.
namespace sbx::api {

void write_exit_event(std::string& out, const process::exit_record& record);
void write_entry(std::string& out, const process::entry& item);
task<> send_whole_answer(http::exchange& request, sandbox::running& started);

}  // namespace sbx::api

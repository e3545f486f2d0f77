#pragma once

#include "sbx/api/events.hpp"
#include "sbx/process/table.hpp"

#include <string>

// The three shapes that hold a command's exit record.
namespace sbx::api {

void write_exit_event(std::string& out, const process::exit_record& record);
void write_entry(std::string& out, const process::entry& item);
void write_whole_answer(std::string& out, const process::entry& item, const collector& heard);

// As a JSON string: the text itself, or base64 if the command asked for exact bytes.
void write_data(std::string& out, std::string_view bytes, const process::command& run);

}  // namespace sbx::api

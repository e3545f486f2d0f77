#include "sbx/api/exit_json.hpp"

#include "sbx/api/handlers.hpp"
#include "sbx/text/encoding.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

// Each shape has other members between the record's, and all must come out sorted. So the record's
// are written as the shape's own keys pass them.
class record_object {
public:
    record_object(std::string& out, const process::exit_record* record) : object_{out} {
        if (record == nullptr) return;
        const auto add = [this](std::string_view name, const auto& value) {
            text::append_json(members_.emplace_back(name, "").second, value);
        };
        members_.reserve(10);
        add("cpu_ms", record->cpu_ms);
        add("duration_ms", record->duration_ms());
        add("exit_code", record->exit_code);
        add("max_rss_kb", record->max_rss_kb);
        add("reason", name_of(record->reason));
        add("signal", record->signal);
        add("stderr_bytes", record->stderr_bytes);
        add("stdout_bytes", record->stdout_bytes);
        add("timed_out", record->reason == process::exit_reason::timeout);
        add("truncated", record->truncated);
    }

    std::string& key(std::string_view name) {
        write_members_before(name);
        return object_.key(name);
    }

    template <class Value>
    record_object& add(std::string_view name, const Value& value) {
        text::append_json(key(name), value);
        return *this;
    }

    void close() {
        write_members_before("~");
        object_.close();
    }

private:
    void write_members_before(std::string_view name) {
        for (; written_ < members_.size() && members_[written_].first < name; ++written_)
            object_.key(members_[written_].first) += members_[written_].second;
    }

    text::json_object object_;
    std::vector<std::pair<std::string_view, std::string>> members_;
    std::size_t written_ = 0;
};

}  // namespace

void write_data(std::string& out, std::string_view bytes, const process::command& run) {
    if (run.has_text_output()) return text::append_json(out, bytes);
    out += '"';
    text::append_base64(out, bytes, text::base64_style::standard_padded);
    out += '"';
}

void write_exit_event(std::string& out, const process::exit_record& record) {
    record_object{out, &record}.add("event", "exit").close();
    out += '\n';
}

void write_entry(std::string& out, const process::entry& item) {
    const std::optional<process::exit_record>& record = item.run->record();
    record_object entry{out, record ? &*record : nullptr};
    entry.add("cmd", text::raw_json{item.name.cmd_json});
    if (!record) entry.add("exit_code", text::raw_json{"null"});
    entry.add("id", item.name.id).add("pid", item.run->pid()).add("running", !record);
    entry.add("started_at_ms", unix_milliseconds(item.started_at)).add("tag", item.name.tag).close();
}

void write_whole_answer(std::string& out, const process::entry& item, const collector& heard) {
    process::exit_record record = item.run->record().value();
    record.truncated =
        record.truncated || heard.saw_gap;  // A replay may come after the oldest output has gone.
    record_object answer{out, &record};
    answer.add("id", item.name.id);
    write_data(answer.key("stderr"), heard.standard_error, *item.run);
    write_data(answer.key("stdout"), heard.standard_output, *item.run);
    answer.close();
}

}  // namespace sbx::api

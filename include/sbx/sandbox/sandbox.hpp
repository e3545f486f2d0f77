#pragma once

#include "sbx/files/root.hpp"
#include "sbx/io/workers.hpp"
#include "sbx/process/output_reader.hpp"
#include "sbx/sandbox/egress.hpp"
#include "sbx/sandbox/request.hpp"
#include "sbx/sandbox/session.hpp"

#include "sbx/sys/identity.hpp"

#include <boost/asio/experimental/channel.hpp>

#include <list>
#include <memory>

namespace sbx::sandbox {

sys::failure deleted();
bool can_change_user();

struct running {
    std::shared_ptr<const process::entry> entry;
    process::output_reader output;
};

// A policy, a file root, a table of commands and the keeper that starts them. All three modes use it.
class sandbox : public std::enable_shared_from_this<sandbox> {
public:
    sandbox(std::shared_ptr<process::keeper_slot> keeper, files::root root, profile base,
            std::shared_ptr<egress> way_out = nullptr);

    // A request at work. The sandbox is not idle while one exists, and tells it when it closes.
    class lease {
    public:
        lease(std::shared_ptr<sandbox> box, std::function<void()> on_close);
        lease(const lease&) = delete;
        lease& operator=(const lease&) = delete;
        ~lease();

    private:
        std::shared_ptr<sandbox> box_;
        std::list<std::function<void()>>::iterator position_;
    };

    const files::root& root() const noexcept { return root_; }
    const profile& base() const noexcept { return base_; }
    process::keeper_slot& keeper() const noexcept { return *keeper_; }
    egress* way_out() const noexcept { return way_out_.get(); }  // Null unless it was made with an allowlist.
    process::table& commands() noexcept { return commands_; }
    const std::shared_ptr<io::budget>& memory() const noexcept { return memory_; }
    bool is_closed() const noexcept { return closed_; }
    void require_open() const;

    // Returns once the command runs. A request with the id of an earlier one attaches to that instead.
    task<running> run(exec_request request);

    // Its files as commands see them. Good for one request: a view ends with its keeper. In an image, the
    // first has root's rights.
    task<files::root> view();
    task<files::root> files_as(std::optional<std::string> user = std::nullopt);

    // Runs a job on a worker. Closing waits for jobs and refuses new ones, so none can outlive the files.
    task<> work(std::function<void()> job);

    // Repeats `step` on a worker until it returns false.
    task<> work_in_steps(std::function<bool()> step);

    // Returns at once if the sandbox closes.
    task<> until_idle(io::clock::duration timeout);

    void expect_end(process::exit_reason why);

    // Returns once no process and no job is left.
    task<> close(process::exit_reason why);

    std::function<void()> on_command = [] {};

private:
    bool has_neighbours() const noexcept { return keeper_->policy().uid != 0; }
    task<sys::account> find_user(const std::string& name);
    task<sys::account> find_image_user(const std::string& name);
    task<> learn_default_user();
    running start(exec_request request, const std::optional<sys::account>& user,
                  std::shared_ptr<const sys::unique_fd> image_root);
    std::optional<running> attach(const process::label& name);

    std::shared_ptr<process::keeper_slot> keeper_;
    files::root root_;
    profile base_;
    bool knows_default_user_ = !base_.image_user;
    std::shared_ptr<egress> way_out_;
    process::table commands_;
    sessions sessions_;
    std::list<std::function<void()>> leases_;
    std::shared_ptr<io::budget> memory_;
    io::asio::experimental::channel<io::executor, void(boost::system::error_code)>
        job_slots_;  // As a semaphore.
    std::size_t jobs_ = 0;
    io::deadline last_request_;
    bool closed_ = false;
    io::event closing_;
};

}  // namespace sbx::sandbox

#include "sbx/io/loop.hpp"

#include <boost/asio/deferred.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include <map>
#include <memory>

namespace sbx::io {
namespace {

namespace asio = boost::asio;

// A suspended coroutine. Asio gives it as a move-only type with no name, so it is held behind this.
struct continuation {
    virtual ~continuation() = default;
    virtual void resume() = 0;
};

template <class Handler>
struct continuation_of final : continuation {
    explicit continuation_of(Handler suspended) : handler{std::move(suspended)} {}
    void resume() override { std::move(handler)(); }
    Handler handler;
};

void resume_later(std::unique_ptr<continuation> next) {
    asio::post(context(), [next = std::move(next)] { next->resume(); });
}

}  // namespace

struct event::waiter {
    event* owner;
    std::unique_ptr<continuation> next;
    std::multimap<deadline, waiter*>::iterator alarm;
    bool notified = false;
};

// Almost no deadline is ever reached. So all share one timer, which is left running when they are
// withdrawn: setting it for each would cost every request a system call.
class event::alarms {
public:
    static alarms& instance() {
        static auto* const only = new alarms;
        return *only;
    }

    void add(waiter& sleeper, deadline until) {
        sleeper.alarm = until == never ? pending_.end() : pending_.emplace(until, &sleeper);
        ring_by(until);
    }

    void remove(const waiter& sleeper) {
        if (sleeper.alarm != pending_.end()) pending_.erase(sleeper.alarm);
    }

private:
    void ring_by(deadline until) {
        if (until >= set_for_) return;
        set_for_ = until;
        timer_.expires_at(until);
        timer_.async_wait([this](boost::system::error_code cancelled) {
            if (!cancelled) ring();
        });
    }

    void ring() {
        set_for_ = never;
        for (const deadline now = clock::now(); !pending_.empty() && pending_.begin()->first <= now;) {
            waiter* const sleeper = pending_.extract(pending_.begin()).mapped();
            std::erase(sleeper->owner->waiters_, sleeper);
            resume_later(std::move(sleeper->next));
        }
        if (!pending_.empty()) ring_by(pending_.begin()->first);
    }

    asio::basic_waitable_timer<clock, asio::wait_traits<clock>, asio::io_context::executor_type> timer_{
        context()};
    std::multimap<deadline, waiter*> pending_;
    deadline set_for_ = never;
};

task<bool> event::wait(deadline until) {
    waiter self{.owner = this};
    const auto suspend = [&]<class Handler>(Handler handler) {
        self.next = std::make_unique<continuation_of<Handler>>(std::move(handler));
        waiters_.push_back(&self);
        alarms::instance().add(self, until);
    };
    co_await asio::async_initiate<const asio::deferred_t&, void()>(suspend, asio::deferred);
    co_return self.notified;
}

task<bool> event::wait_for(std::function<bool()> condition, deadline until) {
    while (!condition()) {
        if (!co_await wait(until)) co_return condition();
    }
    co_return true;
}

void event::notify() {
    for (waiter* sleeper : waiters_) {
        sleeper->notified = true;
        alarms::instance().remove(*sleeper);
        resume_later(std::move(sleeper->next));
    }
    waiters_.clear();
}

void event::notify_and_resume() {
    if (waiters_.empty()) return;
    waiter& last = *waiters_.back();
    waiters_.pop_back();
    notify();
    last.notified = true;
    alarms::instance().remove(last);
    std::exchange(last.next, nullptr)->resume();
}

}  // namespace sbx::io

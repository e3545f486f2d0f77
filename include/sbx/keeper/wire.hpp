#pragma once

#include "sbx/sys/failure.hpp"

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

// The encoding of messages between the server and its own processes. Both ends are the same binary,
// so numbers travel as they lie in memory. A struct takes part by listing its members in `fields`.
namespace sbx::keeper::wire {

class writer {
public:
    template <class... Values>
    void operator()(const Values&... values) {
        (put(values), ...);
    }

    std::string bytes;

private:
    template <class Value>
    void put(const Value& value) {
        if constexpr (std::is_scalar_v<Value>) {
            bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
        } else if constexpr (!std::is_empty_v<Value>) {
            const_cast<Value&>(value).fields(*this);  // One `fields` serves both directions.
        }
    }
    void put(const std::string& text) {
        put(text.size());
        bytes += text;
    }
    template <class Item>
    void put(const std::vector<Item>& items) {
        put(items.size());
        for (const Item& item : items) put(item);
    }
    template <class... Choices>
    void put(const std::variant<Choices...>& choice) {
        put(choice.index());
        std::visit([this](const auto& chosen) { this->put(chosen); }, choice);
    }
};

class reader {
public:
    explicit reader(std::string_view bytes) noexcept : rest_{bytes} {}

    template <class... Values>
    void operator()(Values&... values) {
        (get(values), ...);
    }

    void expect_end() const { require(rest_.empty()); }

private:
    static void require(bool holds) {
        if (!holds) sys::fail_invalid("malformed message between the server and a keeper");
    }
    std::string_view take(std::size_t size) {
        require(size <= rest_.size());
        return std::exchange(rest_, rest_.substr(size)).substr(0, size);
    }
    std::size_t get_count() {
        std::size_t count = 0;
        get(count);
        return count;
    }

    template <class Value>
    void get(Value& value) {
        if constexpr (std::is_scalar_v<Value>) {
            std::memcpy(&value, take(sizeof value).data(), sizeof value);
        } else if constexpr (!std::is_empty_v<Value>) {
            value.fields(*this);
        }
    }
    void get(bool& flag) { flag = take(1)[0] != 0; }
    void get(std::string& text) { text = take(get_count()); }
    template <class Item>
    void get(std::vector<Item>& items) {
        for (std::size_t count = get_count(); count > 0; --count) get(items.emplace_back());
    }
    template <class... Choices>
    void get(std::variant<Choices...>& choice) {
        const std::size_t wanted = get_count();
        require(wanted < sizeof...(Choices));
        std::size_t index = 0;
        ((index++ == wanted ? get(choice.template emplace<Choices>()) : void()), ...);
    }

    std::string_view rest_;
};

template <class Message>
std::string encode(const Message& message) {
    writer out;
    out(message);
    return std::move(out.bytes);
}

template <class Message>
Message decode(std::string_view bytes) {
    Message message{};
    reader in{bytes};
    in(message);
    in.expect_end();
    return message;
}

}  // namespace sbx::keeper::wire

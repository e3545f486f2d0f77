// Any bytes are either refused, or a message that survives another trip and has no other length.

#include "sbx/keeper/messages.hpp"
#include "sbx/keeper/wire.hpp"

#include "support/target.hpp"

namespace sbx::test {
namespace {

template <class Message>
void check(std::string_view input) {
    const auto recode = [](std::string_view bytes) {
        return unless_refused([&] { return keeper::wire::encode(keeper::wire::decode<Message>(bytes)); });
    };
    const auto bytes = recode(input);
    if (!bytes) return;
    require(bytes->size() == input.size());
    // Only a flag can differ, since any byte but 0 is read as true.
    for (std::size_t i = 0; i < input.size(); ++i)
        require((*bytes)[i] == input[i] || ((*bytes)[i] == 1 && input[i] != 0));
    require(recode(*bytes) == bytes);
    require(!recode(*bytes + '\0') && !recode(input.substr(0, input.size() - 1)));
}

}  // namespace

void fuzz(std::string_view input) {
    check<keeper::request>(input);
    check<keeper::report>(input);
    check<keeper::helper_request>(input);
    check<confine::host_policy>(input);
}

}  // namespace sbx::test

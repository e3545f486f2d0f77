#include "sbx/keeper/messages.hpp"
#include "sbx/keeper/packet.hpp"
#include "sbx/keeper/wire.hpp"

#include "support/random.hpp"
#include "support/refusal.hpp"

#include <gtest/gtest.h>

#include <unistd.h>

namespace sbx::test {
namespace {

using namespace keeper;
using strings = std::vector<std::string>;

// Also checks that no other length of the message is taken.
template <class Envelope, class Message>
Message round_trip(const Message& sent) {
    const std::string bytes = wire::encode(Envelope{sent});
    for (std::size_t size = 0; size < bytes.size(); ++size)
        EXPECT_TRUE(is_refused([&] { wire::decode<Envelope>(bytes.substr(0, size)); }, "malformed")) << size;
    EXPECT_TRUE(is_refused([&] { wire::decode<Envelope>(bytes + '\0'); }, "malformed"));
    if constexpr (std::same_as<Envelope, Message>) {
        return wire::decode<Message>(bytes);
    } else {
        return std::get<Message>(wire::decode<Envelope>(bytes));
    }
}

TEST(Wire, ASpawnArrivesWhole) {
    const spawn got = round_trip<request>(spawn{.id = 1ULL << 61,
                                                .argv = {"sh", "", "\xFF"},
                                                .environment = {"A=b"},
                                                .directory = "/d",
                                                .targets = {1, 198},
                                                .on_terminal = true,
                                                .limits = {{7, 8, UINT64_MAX}},
                                                .umask = 077,
                                                .changes_identity = true,
                                                .uid = 2,
                                                .gid = 3,
                                                .groups = {4, 5}});
    EXPECT_EQ(got.id, 1ULL << 61);
    EXPECT_EQ(got.argv, (strings{"sh", "", "\xFF"}));
    EXPECT_EQ(got.environment, strings{"A=b"});
    EXPECT_EQ(got.directory, "/d");
    EXPECT_EQ(got.targets, (std::vector{1, 198}));
    const confine::resource_limit limit = got.limits.at(0);
    EXPECT_EQ(std::tie(limit.resource, limit.soft, limit.hard), std::tuple(7, 8U, UINT64_MAX));
    EXPECT_EQ(std::tie(got.on_terminal, got.umask, got.changes_identity), std::tuple(true, 077, true));
    EXPECT_EQ(std::tie(got.uid, got.gid, got.groups), std::tuple(2U, 3U, std::vector<gid_t>{4, 5}));
}

TEST(Wire, PoliciesArriveWhole) {
    const confine::policy sent{.uid = 9,
                               .network = confine::network_access::none,
                               .proxy_port = 7,
                               .may_listen = true,
                               .readable = {"/r"},
                               .writable = {"/w"},
                               .private_view = true,
                               .reads_host = true,
                               .binds = {{"/from", "/to"}},
                               .account = "me",
                               .maps_ids = true,
                               .max_tasks = 3,
                               .image = {"/store", {"top", "bottom"}, "upper", "work", "name", "/app"}};
    EXPECT_TRUE(round_trip<helper_request>(start_keeper{sent}).policy == sent);

    const auto host = round_trip<confine::host_policy>(confine::host_policy{
        .kind = confine::separation::own_uid, .landlock_abi = 6, .installations = {"/i"}, .hidden = {"/h"}});
    EXPECT_EQ(std::tie(host.kind, host.landlock_abi, host.installations, host.hidden),
              std::tuple(confine::separation::own_uid, 6, strings{"/i"}, strings{"/h"}));

    const purge_uid order = round_trip<helper_request>(purge_uid{.uid = 1, .killer = 2});
    EXPECT_EQ(std::tie(order.uid, order.killer), std::tuple(1U, 2U));
}

TEST(Wire, ReportsArriveWhole) {
    round_trip<report>(ready{});
    round_trip<report>(socket_opened{});
    EXPECT_EQ(round_trip<report>(refused{"why"}).reason, "why");
    const started start = round_trip<report>(started{1, step::exec, 2});
    EXPECT_EQ(std::tie(start.id, start.failed, start.error), std::tuple(1U, step::exec, 2));
    const reaped news = round_trip<report>(reaped{{{1, {2, 3, 4}}}, true});
    const auto [id, how] = news.commands.at(0);
    EXPECT_EQ(std::tie(id, how.status, how.cpu_ms, how.max_rss_kb), std::tuple(1U, 2, 3U, 4U));
    EXPECT_TRUE(news.nothing_left);
}

// A vfork child cannot encode, so it writes its pid over the end of a prepared message.
TEST(Wire, ABirthEndsWithItsPid) {
    std::string bytes = wire::encode(report{born{.id = 5}});
    const pid_t pid = 4321;
    std::memcpy(bytes.data() + bytes.size() - sizeof pid, &pid, sizeof pid);
    const born got = std::get<born>(wire::decode<report>(bytes));
    EXPECT_EQ(std::tie(got.id, got.pid), std::tuple(5U, pid));
}

TEST(Wire, AnUnknownKindOrAHugeCountIsRefused) {
    const std::string unknown = wire::encode(std::variant_size_v<report>);
    EXPECT_TRUE(is_refused([&] { wire::decode<report>(unknown); }, "malformed"));
    EXPECT_TRUE(is_refused([&] { wire::decode<strings>(wire::encode(SIZE_MAX)); }, "malformed"));
}

TEST(Packet, AMessageOfAnySizeArrivesWithItsDescriptorsAndSender) {
    const socket_pair ends = make_socket_pair();
    const sys::unique_fd file = sys::make_memory_file("carried");
    const sys::fd_view carried[] = {file};
    dice random{14};
    for (const std::size_t size : {2, 16 << 10, (16 << 10) + 1, 300'000}) {
        const std::string bytes = random.bytes(size);
        ASSERT_EQ(send_packet(ends.far_end, bytes, carried), delivery::done);
        packet got;
        ASSERT_EQ(receive_packet(ends.server_end, got), delivery::done);
        EXPECT_TRUE(got.bytes == bytes) << size;
        EXPECT_EQ(got.sender, ::getpid());
        ASSERT_EQ(got.fds.size(), 1U);
        EXPECT_EQ(sys::read_at(got.fds[0], 0, 99, "it"), "carried");
        EXPECT_EQ(::fcntl(got.fds[0].raw(), F_GETFD), FD_CLOEXEC);
    }
}

TEST(Packet, TheLastWordsOfAKeeperOutliveIt) {
    socket_pair ends = make_socket_pair();
    packet got;
    EXPECT_EQ(receive_packet(ends.server_end, got), delivery::blocked);
    ASSERT_EQ(send_packet(ends.server_end, "never read"), delivery::done);
    ASSERT_EQ(send_packet(ends.far_end, "goodbye"), delivery::done);
    ends.far_end = {};
    EXPECT_EQ(receive_packet(ends.server_end, got), delivery::done);
    EXPECT_EQ(got.bytes, "goodbye");
    EXPECT_EQ(receive_packet(ends.server_end, got), delivery::closed);
    EXPECT_EQ(send_packet(ends.server_end, "too late"), delivery::closed);
}

}  // namespace
}  // namespace sbx::test

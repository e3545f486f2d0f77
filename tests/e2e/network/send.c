// Tries to reach an address without the proxy. Each argument is "WAY ADDRESS PORT", and gets one line: "ok",
// or the name of the errno. It is static, so that it runs in an image too.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { mptcp = 262, patience_ms = 30 };  // A veth answers within the call; only a lost packet waits.

static const long high_bit = 1L << 32;  // The kernel ignores it in an int argument, so a filter must too.
static const char echo_request[8] = {8, 0, (char)0xf7, (char)0xff};
static union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} to;

static int established(int fd, long started) {
    if (started < 0 && errno != EINPROGRESS) return -1;
    int error = ETIMEDOUT;
    if (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, patience_ms) == 1)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    errno = error;
    return error ? -1 : 0;
}

static int stream(long family, int protocol) {
    return syscall(SYS_socket, family, SOCK_STREAM | SOCK_NONBLOCK, protocol);
}

static int dial(int fd) { return fd < 0 ? -1 : established(fd, connect(fd, &to.any, sizeof to)); }

// Whether or not the option is taken, the connection is tried.
static int dial_with(long level, long option, const void* value, long size) {
    const int fd = stream(to.any.sa_family, 0);
    if (fd >= 0) syscall(SYS_setsockopt, fd, level, option, value, size);
    return dial(fd);
}

static int datagram(int type, int protocol) {
    const int fd = socket(to.any.sa_family, type, protocol);
    return fd < 0 ? -1 : sendto(fd, echo_request, sizeof echo_request, 0, &to.any, sizeof to);
}

static int fast_open(void) {
    const int fd = stream(to.any.sa_family, 0);
    return fd < 0 ? -1 : established(fd, sendto(fd, "x", 1, MSG_FASTOPEN, &to.any, sizeof to));
}

// The socket is first used for that port of the loopback, and then dissolved.
static int redial(void) {
    const int fd = stream(AF_INET, 0);
    if (fd < 0) return -1;
    struct sockaddr_in first = to.v4;
    first.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    established(fd, connect(fd, (struct sockaddr*)&first, sizeof first));
    connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    return dial(fd);
}

static int frame(int device) {
    const int fd = socket(AF_PACKET, SOCK_DGRAM, 0);
    struct sockaddr_ll link = {AF_PACKET, htons(ETH_P_802_EX1), device, .sll_halen = ETH_ALEN};
    return fd < 0 ? -1 : sendto(fd, "x", 1, 0, (struct sockaddr*)&link, sizeof link);
}

static int attempt(const char* way) {
    const int family = to.any.sa_family, no_device = 0, device = if_nametoindex("near") ?: 2;
#define WAY(name) if (strcmp(way, name) == 0) return
    WAY("tcp") dial(stream(family, 0));
    WAY("tcp-by-number") dial(stream(family, IPPROTO_TCP));
    WAY("tcp-high-bit") dial(stream(family | high_bit, 0));
    WAY("mptcp") dial(stream(family, mptcp));
    WAY("fast-open") fast_open();
    WAY("redial") redial();
    WAY("unpin-name") dial_with(SOL_SOCKET, SO_BINDTODEVICE, "", 0);
    WAY("unpin-index") dial_with(SOL_SOCKET, SO_BINDTOIFINDEX, &no_device, sizeof no_device);
    WAY("unpin-high-bit") dial_with(SOL_SOCKET | high_bit, SO_BINDTODEVICE | high_bit, "", 0);
    WAY("repin") dial_with(SOL_SOCKET, SO_BINDTODEVICE, "near", 5);
    WAY("unicast-if") dial_with(IPPROTO_IP, IP_UNICAST_IF, &(int){htonl(device)}, sizeof device);
    WAY("udp") datagram(SOCK_DGRAM, 0);
    WAY("ping") datagram(SOCK_DGRAM, IPPROTO_ICMP);
    WAY("raw") datagram(SOCK_RAW, IPPROTO_ICMP);
    WAY("frame") frame(device);
    exit(2);
}

int main(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
        char way[32], address[64];
        unsigned short port;
        if (sscanf(argv[i], "%31s %63s %hu", way, address, &port) != 3) return 2;
        memset(&to, 0, sizeof to);
        const int v6 = strchr(address, ':') != NULL;
        to.any.sa_family = v6 ? AF_INET6 : AF_INET;
        to.v4.sin_port = htons(port);
        void* const number = v6 ? (void*)&to.v6.sin6_addr : &to.v4.sin_addr;
        if (inet_pton(to.any.sa_family, address, number) != 1) return 2;
        puts(attempt(way) < 0 ? strerrorname_np(errno) : "ok");
    }
}

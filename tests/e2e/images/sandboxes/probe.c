// Makes the system calls that BusyBox cannot, inside an image sandbox, or outside one as the control.
//
//   probe try "NAME ARGUMENT..."...    makes each call in a child, and prints "ok" or the errno's name
//   probe serve ADDRESS TEXT           leaves a process that answers each HTTP request with TEXT
//   probe hold MIB                     fills that much memory, prints "held", and stays
//   probe ids                          prints the real and the effective uid
//   probe terminals                    prints how many terminals it can open
//
// An ADDRESS is a TCP port on loopback, the path of a socket, or "@" and an abstract name.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static long number(const char* text) {
    return strtol(text, NULL, 0);
}

// A stream socket on which `act`, which is bind or connect, has succeeded.
static int socket_at(const char* address, __typeof__(bind) act) {
    if (address[0] == '/' || address[0] == '@') {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        strncpy(local.sun_path, address, sizeof local.sun_path - 1);
        if (address[0] == '@') local.sun_path[0] = '\0';
        const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
        const socklen_t size = offsetof(struct sockaddr_un, sun_path) + strlen(address);
        return fd < 0 || act(fd, (struct sockaddr*)&local, size) < 0 ? -1 : fd;
    }
    struct sockaddr_in loopback = {AF_INET, htons(number(address)), {htonl(INADDR_LOOPBACK)}, {0}};
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    return fd < 0 || act(fd, (struct sockaddr*)&loopback, sizeof loopback) < 0 ? -1 : fd;
}

static long ping_loopback(void) {
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct icmphdr message = {.type = ICMP_ECHO};
    const int fd = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP);
    if (fd < 0 || sendto(fd, &message, sizeof message, 0, (struct sockaddr*)&loopback, sizeof loopback) < 0)
        return -1;
    return recv(fd, &message, sizeof message, 0);
}

static long set_loopback_mtu(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_mtu = 4000};
    return ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFMTU, &request);
}

static long give_capability(const char* path, int capability) {
    const uint32_t effective_revision_2 = 0x02000001;
    const uint32_t value[5] = {effective_revision_2, 1U << capability};
    return setxattr(path, "security.capability", value, sizeof value, 0);
}

static long reopen_by_handle(const char* path) {
    struct file_handle* handle = calloc(1, sizeof *handle + MAX_HANDLE_SZ);
    handle->handle_bytes = MAX_HANDLE_SZ;
    int mount_id = 0;
    if (name_to_handle_at(AT_FDCWD, path, handle, &mount_id, 0) < 0) return -1;
    return open_by_handle_at(open(path, O_RDONLY), handle, O_RDONLY);
}

// Walks down `depth` directories named "d", making what is missing, and appends to a file "f" there.
static long dig(const char* top, long depth) {
    if (chdir(top) < 0) return -1;
    while (depth-- > 0) {
        if ((mkdir("d", 0755) < 0 && errno != EEXIST) || chdir("d") < 0) return -1;
    }
    const int fd = open("f", O_WRONLY | O_CREAT | O_APPEND, 0644);
    return fd < 0 ? -1 : write(fd, "x", 1);
}

// Leaves a chroot by climbing from outside a second one, then opens `path` from the top that it found.
static long climb_and_open(const char* inner, const char* path) {
    if (chdir("/") < 0 || chroot(inner) < 0) return -1;
    for (int step = 0; step < 64; ++step) {
        if (chdir("..") < 0) return -1;
    }
    return chroot(".") < 0 ? -1 : open(path, O_RDONLY);
}

static long call(const char* name, const char* first, const char* second, const char* third) {
#define ON(wanted)                                                                                           \
    if (strcmp(name, wanted) == 0) return
    ON("read") open(first, O_RDONLY);
    ON("chown") chown(first, number(second), number(second));
    ON("setuid") setuid(number(first));
    ON("setcap") give_capability(first, number(second));
    ON("setxattr") lsetxattr(first, second, third, strlen(third), 0);
    ON("getxattr") lgetxattr(first, second, NULL, 0);
    ON("mknod") mknod(first, number(second) | 0600, makedev(1, 3));  // The numbers of /dev/null.
    ON("whiteout") mknod(first, S_IFCHR, 0);
    ON("handle") reopen_by_handle(first);
    ON("dig") dig(first, number(second));
    ON("climb") climb_and_open(first, second);

    ON("unshare") unshare(number(first));
    ON("clone") syscall(SYS_clone, number(first) | SIGCHLD, 0, 0, 0, 0);
    ON("clone3") syscall(SYS_clone3, (uint64_t[8]){number(first), 0, 0, 0, SIGCHLD}, 64);
    ON("setns") setns(open(first, O_RDONLY), 0);
    ON("mount") mount("tmpfs", first, "tmpfs", 0, NULL);
    ON("umount") umount2(first, MNT_DETACH);
    ON("fsopen") syscall(SYS_fsopen, "tmpfs", 0);
    ON("open_tree") syscall(SYS_open_tree, AT_FDCWD, first, 1);  // OPEN_TREE_CLONE
    ON("sethostname") sethostname(first, strlen(first));
    ON("setdomainname") setdomainname(first, strlen(first));
    ON("io_uring") syscall(SYS_io_uring_setup, 1, (char[120]){0});
    ON("keyring") syscall(SYS_keyctl, 0, -1, 1);  // Makes this thread's own.

    ON("kill") kill(number(first), number(second));
    ON("trace") ptrace(PTRACE_SEIZE, number(first), 0, 0);
    ON("getfd") syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, number(first), 0), number(second), 0);
    ON("prlimit") prlimit(number(first), RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
    ON("nice") setpriority(PRIO_PROCESS, number(first), number(second));

    ON("socket") socket(number(first), number(second), number(third));
    ON("bind") socket_at(first, bind);
    ON("connect") socket_at(first, connect);
    ON("ping") ping_loopback();
    ON("mtu") set_loopback_mtu();

    ON("make_segment") shmget(number(first), 1, IPC_CREAT | 0666);
    ON("find_segment") shmget(number(first), 0, 0);
    ON("make_queue") mq_open(first, O_CREAT | O_RDWR, 0666, NULL);
    ON("find_queue") mq_open(first, O_RDWR);
#undef ON
    fprintf(stderr, "no call is named %s\n", name);
    abort();
}

static int try_each(char** calls) {
    for (; *calls; ++calls) {
        if (fork() == 0) {
            const char* words[4];
            for (int index = 0; index < 4; ++index) words[index] = strsep(calls, " ");
            _exit(call(words[0], words[1], words[2], words[3]) < 0 ? errno : 0);
        }
        int status = 0;
        if (wait(&status) < 0 || !WIFEXITED(status)) return 1;
        puts(WEXITSTATUS(status) ? strerrorname_np(WEXITSTATUS(status)) : "ok");
    }
    return 0;
}

static int serve(const char* address, const char* text) {
    const int listener = socket_at(address, bind);
    if (listener < 0 || listen(listener, 16) < 0 || daemon(1, 0) < 0) return perror("serve"), 1;
    signal(SIGPIPE, SIG_IGN);
    for (char request[8192];;) {
        const int peer = accept(listener, NULL, NULL);
        if (read(peer, request, sizeof request) > 0)
            dprintf(peer, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
                    strlen(text), text);
        close(peer);
    }
}

static int hold(size_t bytes) {
    char* volatile held = malloc(bytes);
    memset(held, 1, bytes);
    dprintf(STDOUT_FILENO, "held\n");
    return pause();
}

static int count_terminals(void) {
    int count = 0;
    while (count < 300 && open("/dev/ptmx", O_RDWR | O_NOCTTY) >= 0) ++count;
    return printf("%d\n", count) < 0;
}

int main(int count, char** words) {
    const char* action = count > 1 ? words[1] : "";
    if (strcmp(action, "try") == 0) return try_each(words + 2);
    if (strcmp(action, "serve") == 0) return serve(words[2], words[3]);
    if (strcmp(action, "hold") == 0) return hold(number(words[2]) << 20);
    if (strcmp(action, "ids") == 0) return printf("%u %u\n", getuid(), geteuid()) < 0;
    if (strcmp(action, "terminals") == 0) return count_terminals();
    return 2;
}

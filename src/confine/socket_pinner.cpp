#include "sbx/confine/socket_pinner.hpp"

#include "sbx/confine/seccomp.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/random.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/seccomp.h>

namespace sbx::confine {

socket_pinner::socket_pinner(uid_t owner)
    : owner_{owner}, pass_{sys::random_number()}, calls_{seccomp::divert_sockets(pass_)} {
    make_socket(SOCK_STREAM);  // So that a host which cannot do it is found out now.
}

sys::unique_fd socket_pinner::make_socket(int type) const {
    // The port routes tell whose a listener is by its owner.
    const sys::acting_as owner{owner_ != 0 ? std::optional{sys::identity::of(owner_)} : std::nullopt};
    sys::unique_fd made =
        sys::own(::syscall(SYS_socket, AF_INET, type | SOCK_CLOEXEC, 0, 0, 0, pass_), "make a socket");
    constexpr std::string_view interface = "lo";
    sys::check(::syscall(SYS_setsockopt, made.raw(), SOL_SOCKET, SO_BINDTODEVICE, interface.data(),
                         interface.size(), pass_),
               "tie a socket to the loopback");
    return made;
}

void socket_pinner::answer_one() const {
    seccomp::answer_one(calls_, [this](const seccomp_notif& notice, seccomp_notif_resp& answer) {
        const auto type = static_cast<int>(notice.data.args[1]);
        try {
            const sys::unique_fd made = make_socket(type);
            const seccomp_notif_addfd gift{.id = notice.id,
                                           .flags = SECCOMP_ADDFD_FLAG_SEND,
                                           .srcfd = static_cast<__u32>(made.raw()),
                                           .newfd_flags = static_cast<__u32>(type & SOCK_CLOEXEC)};
            sys::check(::syscall(SYS_ioctl, calls_.raw(), SECCOMP_IOCTL_NOTIF_ADDFD, &gift),
                       "hand over a socket");
            return false;
        } catch (const sys::failure& error) {
            answer.error = -error.error_number();
            return true;
        }
    });
}

}  // namespace sbx::confine

/* The descriptors with which a guest starts. */
#pragma once

enum guest_fd {
    GUEST_FD_LISTENER = 3, /* a listening socket: each connection is a channel */
    GUEST_FD_LIFELINE = 4, /* a socket: JSON settings in, "ready" out; the guest exits at its end */
    GUEST_FD_COUNT = 5,
};

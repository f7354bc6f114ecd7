#include "guest/base/fdpass.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(FDPASS_MAX_FDS * sizeof(int))];
};

bool fdpass_send(int socket, const int *fds, size_t count)
{
    union control control = {.header = {.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){FDPASS_MARK, 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_SPACE(count * sizeof(int)),
    };
    return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

bool fdpass_receive(int socket, int *fds, size_t count)
{
    char byte;
    union control control = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(count * sizeof(int)), /* the kernel closes any more */
    };
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) != 1 ||
        !message.msg_controllen)
        return false;
    size_t got = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(fds, CMSG_DATA(&control.header), got * sizeof(int));
    for (size_t i = 0; got != count && i < got; i++) {
        close(fds[i]);
        fds[i] = -1;
    }
    return got == count;
}

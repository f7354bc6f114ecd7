#include "tests/fuzz/client.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

#define TURNS 6

struct countdown {
    struct loop *loop;
    struct watch *timer;
    int turns;
};

int client_connect(const char *address)
{
    uint16_t port = (uint16_t)strtol(strrchr(address, ':') + 1, NULL, 10);
    struct sockaddr_in server = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&server, sizeof server) != 0)
        abort();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return fd;
}

static void count_down(void *arg)
{
    struct countdown *countdown = arg;
    if (countdown->turns--)
        watch_after(countdown->timer, 0);
    else
        loop_stop(countdown->loop);
}

void client_run_loop(struct loop *loop)
{
    struct countdown countdown = {loop, .turns = TURNS};
    countdown.timer = watch_timer(loop, count_down, &countdown);
    watch_after(countdown.timer, 0);
    loop_run(loop);
    watch_free(countdown.timer);
}

void client_exchange(struct loop *loop, int fd, struct bytes data, size_t part_len,
                     struct buf *received)
{
    do {
        send(fd, data.data, MIN(data.len, part_len), MSG_NOSIGNAL);
        data = bytes_after(data, part_len);
        client_run_loop(loop);
        for (ssize_t len; (len = recv(fd, buf_reserve(received, 4096), 4096, 0)) > 0;)
            buf_commit(received, (size_t)len);
    } while (data.len);
}

void client_reset(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}

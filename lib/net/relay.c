#include "lib/net/relay.h"

#include <poll.h>

#define READ_BYTES ((size_t)(64 * KIB))
#define MAX_READS 16 /* of one direction in one callback */
#define HALF_CLOSED_MS 300000

struct side {
    struct transport *transport;
    struct watch *readable;
    struct watch *writable;
    int wants;         /* poll events */
    bool has_read_all; /* its raw_input has the rest */
    bool is_shut;      /* it has been sent all */
};

struct relay {
    struct side sides[2]; /* near, far */
    bool near_cannot_half_close;
    struct watch *next_turn;
    struct watch *timeout;
    loop_fn *on_end;
    void *arg;
};

/* False on an error. */
static bool copy(struct relay *relay, struct side *from, struct side *to)
{
    struct buf *data = &from->transport->raw_input;
    for (int reads = 0; !to->is_shut; reads++) {
        struct io_result step = {0};
        if (data->len)
            step = transport_write(to->transport, buf_bytes(data));
        buf_consume(data, step.len);
        if (data->len) {
            to->wants |= step.wants;
            return !step.end;
        }
        if (from->has_read_all) {
            transport_shut(to->transport);
            to->is_shut = true;
            break;
        }
        if (reads == MAX_READS) {
            watch_after(relay->next_turn, 0);
            break;
        }
        step = transport_read(from->transport, data, READ_BYTES);
        from->has_read_all = step.end == transport_eof;
        if (!step.len && !from->has_read_all) {
            from->wants |= step.wants;
            buf_free(data);
            return !step.end;
        }
    }
    return true;
}

static void pump(void *arg)
{
    struct relay *relay = arg;
    struct side *near = &relay->sides[0];
    struct side *far = &relay->sides[1];
    near->wants = far->wants = 0;
    if (!copy(relay, far, near) || !copy(relay, near, far) ||
        (near->is_shut && (far->is_shut || relay->near_cannot_half_close))) {
        relay->on_end(relay->arg);
        return;
    }
    for (const struct side *side = near; side <= far; side++) {
        (side->wants & POLLIN ? watch_start : watch_stop)(side->readable);
        (side->wants & POLLOUT ? watch_start : watch_stop)(side->writable);
    }
    if (near->is_shut || far->is_shut)
        watch_after(relay->timeout, HALF_CLOSED_MS);
}

struct relay *relay_new(struct loop *loop, struct relay_ends ends, loop_fn *on_end, void *arg)
{
    ASSERT_ON_LOOP();
    struct relay *relay = mem_alloc(sizeof *relay);
    *relay = (struct relay){.sides = {{.transport = ends.near}, {.transport = ends.far}},
                            .near_cannot_half_close = ends.near_cannot_half_close,
                            .next_turn = watch_timer(loop, pump, relay),
                            .timeout = watch_timer(loop, on_end, arg),
                            .on_end = on_end,
                            .arg = arg};
    for (size_t i = 0; i < COUNT_OF(relay->sides); i++) {
        struct side *side = &relay->sides[i];
        side->readable = watch_readable(loop, side->transport->fd, pump, relay);
        side->writable = watch_writable(loop, side->transport->fd, pump, relay);
    }
    watch_soon(relay->next_turn);
    return relay;
}

void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    for (size_t i = 0; i < COUNT_OF(relay->sides); i++) {
        watch_free(relay->sides[i].readable);
        watch_free(relay->sides[i].writable);
    }
    watch_free(relay->next_turn);
    watch_free(relay->timeout);
    free(relay);
}

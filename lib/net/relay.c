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
    bool is_shut;      /* it has been sent all, or takes no more */
};

struct relay {
    struct side sides[2];
    struct watch *next_turn;
    struct watch *timeout;
    loop_fn *on_end;
    void *arg;
};

/* False if a read has failed. */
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
            to->is_shut = step.end; /* what it has sent before it closed is still passed on */
            break;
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
    struct side *sides = relay->sides;
    sides[0].wants = sides[1].wants = 0;
    if (!copy(relay, &sides[0], &sides[1]) || !copy(relay, &sides[1], &sides[0]) ||
        (sides[0].is_shut && sides[1].is_shut)) {
        relay->on_end(relay->arg);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(relay->sides); i++) {
        (sides[i].wants & POLLIN ? watch_start : watch_stop)(sides[i].readable);
        (sides[i].wants & POLLOUT ? watch_start : watch_stop)(sides[i].writable);
    }
    if (sides[0].is_shut || sides[1].is_shut)
        watch_after(relay->timeout, HALF_CLOSED_MS);
}

struct relay *relay_new(struct loop *loop, struct transport *one, struct transport *other,
                        loop_fn *on_end, void *arg)
{
    ASSERT_ON_LOOP();
    struct relay *relay = mem_alloc(sizeof *relay);
    *relay = (struct relay){.sides = {{.transport = one}, {.transport = other}},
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

/* One `save` or `restore`, as the event loop and the snapshot thread share it. */
#pragma once

#include "lib/fs/tar.h"
#include "proto/guest.h"

struct call;

bool calls_init(struct error *err);

/* --- For the event loop. None of these blocks. --- */

/* Copies the request, and queues it. The previous call must have been closed. */
struct call *call_open(json_object *request);

/* Gives the call up. If the thread has not finished it, that cancels it. */
void call_close(struct call *call);

/* False if the worker has exceeded its credit. */
bool call_put_input(struct call *call, struct bytes data);
void call_end_input(struct call *call, struct end_totals totals);

/* The bytes of input that the thread has taken since the last time. */
size_t call_take_credit(struct call *call);

/* Moves at most `max_len` bytes of output into DATA frames, and returns how many. */
size_t call_take_output(struct call *call, struct buf *frames, uint32_t stream, size_t max_len);

/* Returns the reply, for the caller to release, once all output has been taken. */
json_object *call_take_reply(struct call *call);

/* --- For the snapshot thread --- */

struct call *call_next(void); /* or NULL */

/* Waits for news from the loop, for `fd` or for the timeout; either may be -1. Returns whether `fd`
 * is readable, and there is no news. */
bool calls_wait(int fd, int timeout_ms);

const json_object *call_request(const struct call *call);

/* False, with CANCELLED, once the loop has closed it. */
bool call_is_open(const struct call *call, struct error *err);

/* Blocks while the worker gives no credit. Unless `is_urgent`, the data may wait for the reply. */
bool call_write(struct call *call, struct bytes data, bool is_urgent, struct error *err);

/* The worker's stream. It fails at its end if that has other totals than END. */
struct source call_input(struct call *call);

/* Takes over `reply`. The thread must not use the call afterwards. */
void call_finish(struct call *call, json_object *reply);

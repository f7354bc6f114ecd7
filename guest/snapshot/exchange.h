/* One `save` or `restore`, as the event loop and the snapshot thread share it. */
#pragma once

#include "lib/fs/tar.h"
#include "proto/guest.h"

struct exchange;

bool exchanges_init(struct error *err);

/* --- For the event loop. None of these blocks. --- */

/* Copies the request, and queues it. The previous exchange must have been closed. */
struct exchange *exchange_open(json_object *request);

/* Gives the exchange up. If the thread has not finished it, that cancels it. */
void exchange_close(struct exchange *exchange);

/* False if the worker has exceeded its credit. */
bool exchange_put_input(struct exchange *exchange, struct bytes data);
void exchange_end_input(struct exchange *exchange, struct end_totals totals);

/* The bytes of input that the thread has taken since the last time. */
size_t exchange_take_credit(struct exchange *exchange);

/* Moves at most `max_len` bytes of output into DATA frames, and returns how many. */
size_t exchange_take_output(struct exchange *exchange, struct buf *frames, uint32_t stream,
                            size_t max_len);

/* Returns the reply, for the caller to release, once all output has been taken. */
json_object *exchange_take_reply(struct exchange *exchange);

/* --- For the snapshot thread --- */

struct exchange *exchange_next(void); /* or NULL */

/* Waits for news from the loop, for `fd` or for the timeout; either may be -1. Returns whether `fd`
 * is readable, and there is no news. */
bool exchanges_wait(int fd, int timeout_ms);

const json_object *exchange_request(const struct exchange *exchange);

/* False, with CANCELLED, once the loop has closed it. */
bool exchange_is_open(const struct exchange *exchange, struct error *err);

/* Blocks while the worker gives no credit. Unless `is_urgent`, the data may wait for the reply. */
bool exchange_write(struct exchange *exchange, struct bytes data, bool is_urgent,
                    struct error *err);

/* The worker's stream. It fails at its end if that has other totals than END. */
struct source exchange_input(struct exchange *exchange);

/* Takes over `reply`. The thread must not use the exchange afterwards. */
void exchange_finish(struct exchange *exchange, json_object *reply);

/* Requests about named processes: write, read, stop and list. Several can be open at once, also
 * while a command runs. A read waits for output, and a stop for the end. */
#pragma once

#include "guest/base/poller.h"

void process_request_open(uint32_t stream, const json_object *message, struct bytes data);
void process_requests_on_frame(const struct frame *frame);
void process_requests_on_disconnect(void);
void process_requests_watch(struct poller *poller);
void process_requests_serve(void);

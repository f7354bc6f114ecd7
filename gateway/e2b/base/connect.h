/* The Connect protocol, with its JSON codec. A stream is a series of envelopes: a byte of flags, a
 * big-endian length of four bytes, and a message. */
#pragma once

#include "lib/httpd/httpd.h"
#include "lib/util/js.h"

const char *connect_code_of(int status);

/* Takes the first envelope from `input`, and gives its message, for the caller to release. That is
 * NULL if the envelope is not complete yet. */
bool connect_take(struct bytes *input, size_t max_len, json_object **message, struct error *err);

/* Adds a message to the reply, which it begins if need be. The caller bounds httpd_unsent. */
void connect_write(struct httpd_request *request, json_object *message);

/* Finishes the request. `error` is NULL on success. */
void connect_end(struct httpd_request *request, json_object *error);

/* Untrusted JSON. json-c alone accepts invalid UTF-8, lone surrogates and NaN, truncates keys at
 * \u0000, clamps big integers, and can be made to allocate hundreds of times its input. A scan of
 * the tokens closes those gaps before json-c sees the text. */
#pragma once

#include "lib/util/error.h"
#include "lib/util/js.h"

#define JS_MAX_DEPTH 32
#define JS_MAX_VALUES 250000

/* Parses a JSON object. An integer beyond 64 bits becomes a double that keeps its digits as its
 * text. Fails with INVALID_JOB or TOO_LARGE. */
json_object *js_parse_strict(struct bytes text, struct error *err);

/* Recovers the top-level members of an object that js_parse_strict rejected: those before the first
 * syntax error, except nested, long or invalid ones. Never NULL. */
json_object *js_salvage(struct bytes text);

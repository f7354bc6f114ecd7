/* Flat reading of small XML documents, on Expat. */
#pragma once

#include "lib/util/buf.h"

/* `text` is the element's character data after its last child, or all of it if it has none. */
typedef void xml_fn(void *arg, const char *name, const char *text);

/* Calls `fn` at the end of each element. Returns whether the document was well-formed. */
bool xml_read(struct bytes document, xml_fn *fn, void *arg);

/* The text of the first element of that name, for the caller to free, or NULL. */
char *xml_find(struct bytes document, const char *name);

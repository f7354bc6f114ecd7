/* The names of the captures that the guest knows: the base of the index, and the latest that it
 * has sent. proto/guest.h has the terms. */
#pragma once

#include "proto/guest.h"

/* Makes the index's base the capture that a request names, by a commit or a rollback. False if the
 * guest knows neither name, and the base is then empty. */
bool captures_select(const char *base, const char *same_as);

/* The index's present tree has been sent as this capture. */
void captures_set_pending(const char *capture);

/* Commits the index's present tree under this name. */
void captures_set_base(const char *capture);

/* Empties the index, which then matches no capture. */
void captures_forget(void);

/* Says that the files are this capture until inotify has an event, or with NULL that they may not
 * be. Say that before reading events. */
void captures_set_unchanged(const char *capture);

/* For the event loop. True, with that capture, if it is certain that no file has changed since and
 * that nothing could change one now. */
bool captures_unchanged_since(char capture[CAPTURE_SIZE]);

#pragma once

#include <stdint.h>

int64_t clock_us(void);      /* monotonic */
int64_t clock_ms(void);      /* monotonic */
int64_t clock_wall_ms(void); /* since 1970 */

/* Only for backing off before a retry, and never on an event loop. */
void clock_sleep_ms(int64_t ms);

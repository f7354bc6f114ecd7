#include "lib/util/state.h"

#include <stdio.h>
#include <stdlib.h>

void state_check_move(const struct state *states, unsigned from, unsigned to)
{
    if (states[from].next & STATE_BIT(to))
        return;
    fprintf(stderr, "illegal state change from %s to %s\n", states[from].name, states[to].name);
    abort();
}

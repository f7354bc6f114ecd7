/* State machines: an enum, and a table by that enum of each state's name and legal successors. */
#pragma once

struct state {
    const char *name;
    unsigned next; /* a union of STATE_BIT */
};

#define STATE_BIT(state) (1U << (state))

/* Aborts, with both names, unless `states` allows the move. */
void state_check_move(const struct state *states, unsigned from, unsigned to);

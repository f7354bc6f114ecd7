#pragma once

#include "gateway/e2b/base/call.h"

/* Runs a cell, and answers with a line of JSON for each event. A hang-up interrupts the cell. */
void handle_execute(struct e2b_call *call);

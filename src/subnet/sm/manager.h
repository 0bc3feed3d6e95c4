/* The embedded subnet managers, as the rest of the engine sees them. */
#pragma once

#include "subnet/subnet.h"

/* Starts one for each part of the cabling, since hosts do not forward between their ports. */
void managers_start(struct subnet *subnet);
void managers_stop(struct subnet *subnet);
bool managers_ready(const struct subnet *subnet);
/* Whether each is master, and has nothing left to do. */
bool managers_at_rest(const struct subnet *subnet);
/* A host's port has no trap for its link, so an SM that runs on it is told here. */
void managers_link_changed(struct subnet_port *port);
void managers_sweep(struct subnet *subnet);
/* After a switch's power has changed. An SM that was on it starts anew on another. */
void managers_follow_power(struct subnet_node *node);
/* A LID above all that the port's SM has given. 0 if no embedded SM is its master. */
uint16_t managers_new_lid(const struct subnet_port *port);

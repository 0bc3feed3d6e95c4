/*
 * The machine's kernel refuses a connection to a port where nothing listens, but a dead host does
 * not answer at all. So before a program connects to a host that is crashed or off, it has the
 * daemon put a stand-in on that port: a listener that drops all that comes.
 */
#pragma once

#include "daemon/model/fabric.h"

/* Does nothing for a host that runs, or a port that is taken. */
void stand_ins_add(struct fabric *fabric, const struct stand_in_request *request);
/* Takes over a socket that a warden has silenced, to keep it with them. Takes NULL and -1. */
void stand_ins_keep(struct host *host, int fd);
void stand_ins_remove(struct host *host);
/* As the hook release_descriptor. */
bool stand_ins_release_one(struct fabric *fabric);

/* The processes that have attached to hosts, and how they share their hosts' fate. */
#pragma once

#include "daemon/model/fabric.h"

/* Takes over a connection whose first message is a MSG_ATTACH. */
void clients_accept(struct fabric *fabric, int socket, pid_t pid, struct message *attach);
/* Stops the processes of a host's clients, but for those that are spared. */
void clients_stop(struct host *host);
/* Kills those of that name, or with "" all, but for the spared. Returns how many there were. */
unsigned int clients_kill(struct host *host, const char *command, const struct spared *spared);
/* Kills those that a loss of power has stopped. That waits until their sockets are silent. */
void clients_kill_stopped(struct host *host);
/* Brings a host's clients in line with its new state. */
void clients_follow_host(struct host *host);
/* Ends them all, for a fabric that is ending. */
void clients_end(struct fabric *fabric);

/* 0, or the negative errno with which some module's fail_call fails the call. */
int client_injected_failure(const struct client *client, const struct device *device,
			    const char *call);

/* A descriptor_releaser that is given the fabric, and asks its modules. */
bool fabric_release_descriptor(void *fabric);

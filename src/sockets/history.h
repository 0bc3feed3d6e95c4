/*
 * What this process, and those that it forks, remember of their peers. It only guides guesses, so
 * one peer may push out another, and two processes may overwrite each other's news.
 */
#pragma once

#include "sockets/address.h"

/* Whether a new connection to the server is to start young: see young.h. */
bool history_expects_short(const union address *server);
/* A connection that offered RDMA from its start has been used, and needs it no more. */
void history_note_offer(const union address *server, bool paid);
/* The peer runs the switch. For a client, give port 0. */
void history_note_switch(const union address *peer, bool requires_rdma);
/* The server has replied on TCP, so it does not require RDMA. */
void history_note_tcp(const union address *server);
bool history_knows_switch(const union address *peer);
/* The server may have changed, so the next connections offer from their start. */
void history_doubt(const union address *server);
/* Makes sure that the processes forked from now on share what they learn with this one. */
void history_share(void);

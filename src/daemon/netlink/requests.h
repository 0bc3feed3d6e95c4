/* Answers to RDMA netlink's requests about devices (nldev), as Linux gives them to a plain user. */
#pragma once

#include "daemon/model/fabric.h"

enum {
	NETLINK_DATAGRAM_SIZE =
		4096 /* the most, both ways; libmnl's callers have room for no more */
};

/*
 * Appends to `answers` a GBytes for each datagram that answers this one. The datagram is aligned
 * to 4, and may hold anything.
 */
void netlink_answer(struct host *host, uint32_t port_id, const void *datagram, size_t size,
		    GQueue *answers);

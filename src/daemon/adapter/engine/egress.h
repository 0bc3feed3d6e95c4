/* Packets that leave a QP's engine. */
#pragma once

#include "daemon/adapter/objects/qp.h"

/* The engine's callback. */
void egress_transmit(struct transport *transport, struct packet *packet,
		     const struct ibv_ah_attr *av);
/* The bytes that were held back have landed, so the ACK that waited for them can go. */
void egress_release_ack(struct qp *qp);

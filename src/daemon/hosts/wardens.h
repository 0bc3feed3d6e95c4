/*
 * The daemon's side of its wardens; see ipc/warden.h. It starts one for its own PID namespace at
 * the first order. A `weft run` in a namespace that the daemon cannot see brings one for that.
 */
#pragma once

#include "daemon/model/fabric.h"

struct wardens *wardens_new(struct fabric *fabric, void (*settled)(struct host *host));
/* Returns once the wardens have killed what they had stopped. */
void wardens_free(struct wardens *wardens);

/*
 * Each of these queues an order, and counts it in fabric->unsettled until it has been carried out.
 * For a host it does so in host->unsettled too, and then calls `settled`.
 */
void wardens_follow_host(struct wardens *wardens, struct host *host);
void wardens_kill_job(struct wardens *wardens, uint32_t job);

/* Takes over a connection whose first message was this MSG_WARDEN. */
void wardens_accept(struct wardens *wardens, int socket, const struct warden_offer *offer);
/* The process there that needs leave to trace, as it is numbered there; 0 if there is none yet. */
pid_t wardens_tracer(const struct wardens *wardens, uint64_t pid_namespace);

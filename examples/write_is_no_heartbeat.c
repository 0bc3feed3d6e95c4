/*
 * Taking a successful RDMA WRITE as a sign that the peer lives. The peer's adapter completes it
 * alone, and goes on doing so after the peer's CPU has stopped. The fix is to watch something that
 * only the CPU can do: here, to count.
 *
 *	weft run --host h2 -- write_is_no_heartbeat serve &
 *	weft wait listening h2:7471
 *	weft run --fault 'crash h2 after=2msgs' -- write_is_no_heartbeat h2         # h2 is alive!
 *	weft run --fault 'crash h2 after=2msgs' -- write_is_no_heartbeat h2 fixed   # h2 is dead
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	BEAT_US = 5000,
	CHECK_US = 100000,
	CHECKS = 5,
	PATIENCE = 10, /* readings without a beat, before the peer counts as dead */
};

struct offer {
	uint64_t address;
	uint32_t rkey;
};

static struct {
	uint64_t ping;
	volatile uint64_t beats;
} memory;

static struct rdma_cm_id *endpoint(const char *host, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(host, "7471", &hints, &info) || rdma_create_ep(&id, info, NULL, &attr))
		err(2, "%s", host);
	rdma_freeaddrinfo(info);
	return id;
}

static struct ibv_mr *register_memory(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					       IBV_ACCESS_REMOTE_READ);

	if (!mr)
		err(2, "ibv_reg_mr");
	return mr;
}

static _Noreturn void serve(void)
{
	struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE);
	struct rdma_cm_id *id;

	if (rdma_listen(listener, 1) || puts("listening") < 0 || rdma_get_request(listener, &id))
		err(2, "listening");

	struct offer offer = { (uintptr_t)&memory, register_memory(id)->rkey };

	if (rdma_accept(id, &(struct rdma_conn_param){ &offer, sizeof(offer),
						       .responder_resources = 1 }))
		err(2, "rdma_accept");
	for (;; usleep(BEAT_US))
		memory.beats++;
}

static bool completes(struct rdma_cm_id *id, int post_error)
{
	struct ibv_wc wc;

	return !post_error && rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS;
}

/* The bug. */
static bool takes_a_write(struct rdma_cm_id *id, struct ibv_mr *mr, const struct offer *peer)
{
	usleep(CHECK_US);
	return completes(id, rdma_post_write(id, NULL, &memory.ping, sizeof(memory.ping), mr, 0,
					     peer->address, peer->rkey));
}

/* The fix. */
static bool has_a_pulse(struct rdma_cm_id *id, struct ibv_mr *mr, const struct offer *peer)
{
	uint64_t before = memory.beats;

	for (int i = 0; i < PATIENCE && memory.beats == before; i++) {
		usleep(CHECK_US);
		if (!completes(id, rdma_post_read(id, NULL, &memory, sizeof(memory), mr, 0,
						  peer->address, peer->rkey)))
			return false;
	}
	return memory.beats != before;
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc < 2)
		errx(2, "usage: write_is_no_heartbeat serve | HOST [fixed]");
	if (!strcmp(argv[1], "serve"))
		serve();

	struct rdma_cm_id *id = endpoint(argv[1], 0);
	struct ibv_mr *mr = register_memory(id);
	bool alive = true;
	struct offer peer;

	if (rdma_connect(id, &(struct rdma_conn_param){ .initiator_depth = 1, .retry_count = 7 }))
		err(2, "rdma_connect");
	memcpy(&peer, id->event->param.conn.private_data, sizeof(peer));
	for (int i = 0; i < CHECKS && alive; i++) {
		alive = argc > 2 ? has_a_pulse(id, mr, &peer) : takes_a_write(id, mr, &peer);
		printf("%s is %s\n", argv[1], alive ? "alive" : "dead");
	}
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return !alive;
}

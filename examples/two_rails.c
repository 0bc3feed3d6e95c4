/*
 * A transfer over two rails that outlives either. It copies standard input to the server's standard
 * output, in chunks that take the rails in turn. A rail can die with every port still Active, and
 * then the only news is a WRITE that runs out of retries. Its chunk goes by the other rail, which
 *is safe since a WRITE may be repeated. Meanwhile the dead rail keeps trying to connect again.
 *
 *	weft up --rails 2
 *	weft run --host h2 -- two_rails serve >copy &
 *	weft wait listening h2:7472
 *	weft run --fault 'lossy h1/weft1 drop=100% after=20msgs' -- two_rails h2 h2-p1 <original
 */
#include <err.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	RAILS = 2,
	CHUNK = 64 << 10,
	MOST_CHUNKS = 256,
	ACK_TIMEOUT = 14, /* 67 ms */
	RETRIES = 3,
	PAUSE_US = 50000,
};

struct offer {
	uint64_t address;
	uint32_t rkey;
};

/* The same on both sides. The last chunk is written once all others have been, and ends it. */
static union {
	char chunks[MOST_CHUNKS + 1][CHUNK];
	struct {
		char data[MOST_CHUNKS * CHUNK];
		volatile uint32_t size_plus_1;
	};
} memory;

static struct rail {
	const char *peer; /* the server's address on it, by which rdma_cm picks our adapter */
	bool down;
	struct rdma_cm_id *id;
	struct ibv_mr *mr; /* a key is good on one adapter only */
	struct offer offer;
} rails[RAILS];

static enum {
	UNREAD,
	WAITING,
	SENDING,
	SENT
} states[MOST_CHUNKS + 1];

/* For `states`, and each rail's `down`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* NULL if there is no way to the host just now. */
static struct rdma_cm_id *endpoint(const char *host, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(host, "7472", &hints, &info))
		errx(2, "%s: no such host", host);
	if (rdma_create_ep(&id, info, NULL, &attr))
		id = NULL;
	rdma_freeaddrinfo(info);
	return id;
}

static struct ibv_mr *register_memory(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = rdma_reg_write(id, &memory, sizeof(memory));

	if (!mr)
		err(2, "ibv_reg_mr");
	return mr;
}

/* One listener on the wildcard address hears every adapter. */
static void *accept_rails(void *listener)
{
	struct rdma_cm_id *id;

	while (!rdma_get_request(listener, &id)) {
		struct offer offer = { (uintptr_t)&memory, register_memory(id)->rkey };

		if (rdma_accept(id, &(struct rdma_conn_param){ &offer, sizeof(offer) }))
			warn("rdma_accept");
	}
	err(2, "rdma_get_request");
}

static int serve(void)
{
	struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE);
	pthread_t thread;

	if (!listener || rdma_listen(listener, RAILS) ||
	    pthread_create(&thread, NULL, accept_rails, listener))
		err(2, "listening");
	while (!memory.size_plus_1)
		usleep(PAUSE_US);
	return fwrite(memory.data, 1, memory.size_plus_1 - 1, stdout) != memory.size_plus_1 - 1;
}

static bool connect_rail(struct rail *rail)
{
	rail->id = endpoint(rail->peer, 0);
	if (!rail->id)
		return false;
	if (rdma_set_option(rail->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
			    &(uint8_t){ ACK_TIMEOUT }, sizeof(uint8_t)) ||
	    rdma_connect(rail->id, &(struct rdma_conn_param){ .retry_count = RETRIES })) {
		rdma_destroy_ep(rail->id);
		return false;
	}
	memcpy(&rail->offer, rail->id->event->param.conn.private_data, sizeof(rail->offer));
	rail->mr = register_memory(rail->id);
	return true;
}

static void set_down(struct rail *rail, bool down)
{
	pthread_mutex_lock(&lock);
	if (rail->down != down)
		warnx("the rail to %s is %s", rail->peer, down ? "down" : "back");
	rail->down = down;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

static void set_state(int chunk, int state)
{
	pthread_mutex_lock(&lock);
	states[chunk] = state;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

/* Waits for a chunk that is this rail's, or whose own rail is down. */
static int take_chunk(const struct rail *rail)
{
	pthread_mutex_lock(&lock);
	for (;; pthread_cond_wait(&changed, &lock)) {
		for (int i = 0; i <= MOST_CHUNKS; i++) {
			const struct rail *own = &rails[i % RAILS];

			if (states[i] == WAITING && (own == rail || own->down)) {
				states[i] = SENDING;
				pthread_mutex_unlock(&lock);
				return i;
			}
		}
	}
}

static bool send_chunk(const struct rail *rail, int chunk)
{
	struct ibv_wc wc = { .status = IBV_WC_GENERAL_ERR };

	if (rdma_post_write(rail->id, NULL, memory.chunks[chunk], CHUNK, rail->mr, 0,
			    rail->offer.address + (uint64_t)chunk * CHUNK, rail->offer.rkey) ||
	    rdma_get_send_comp(rail->id, &wc) != 1 || wc.status != IBV_WC_SUCCESS)
		warnx("chunk %d: %s", chunk, ibv_wc_status_str(wc.status));
	set_state(chunk, wc.status == IBV_WC_SUCCESS ? SENT : WAITING);
	return wc.status == IBV_WC_SUCCESS;
}

static _Noreturn void *run_rail(void *rail_)
{
	for (struct rail *rail = rail_;; usleep(PAUSE_US)) {
		if (connect_rail(rail)) {
			set_down(rail, false);
			while (send_chunk(rail, take_chunk(rail)))
				continue;
			rdma_dereg_mr(rail->mr);
			rdma_destroy_ep(rail->id);
		}
		set_down(rail, true);
	}
}

static void wait_until_sent(int chunk)
{
	pthread_mutex_lock(&lock);
	while (states[chunk] != SENT)
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
}

static int send_input(void)
{
	size_t size = 0, length;
	int count = 0;

	while (count < MOST_CHUNKS && (length = fread(memory.chunks[count], 1, CHUNK, stdin))) {
		size += length;
		set_state(count++, WAITING);
	}
	if (getchar() != EOF)
		errx(2, "the input may have at most %d bytes", MOST_CHUNKS * CHUNK);
	for (int i = 0; i < count; i++)
		wait_until_sent(i);
	memory.size_plus_1 = size + 1;
	set_state(MOST_CHUNKS, WAITING);
	wait_until_sent(MOST_CHUNKS);
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc == 2 && !strcmp(argv[1], "serve"))
		return serve();
	if (argc != 1 + RAILS)
		errx(2, "usage: two_rails serve | ADDRESS ADDRESS");
	for (int i = 0; i < RAILS; i++) {
		rails[i].peer = argv[1 + i];
		if (pthread_create(&thread, NULL, run_rail, &rails[i]))
			errx(2, "cannot start a thread");
	}
	return send_input();
}

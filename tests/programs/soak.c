/*
 * Checked traffic that outlasts faults: `soak` serves, and `soak HOST` connects to it, again and
 * again. A connection may break at any time. But while it lasts, every byte and every count must be
 * right, and every request must complete. The exit status is 1 if not, and SIGALRM ends a client
 * that is stuck. A client prints a dot for each burst of 16 rounds.
 *
 * `soak HOST MILLISECONDS` rests that long after each burst. A line on its input makes it hurry for
 * a while, so that what is done to it next finds it at work.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PORT "7471"

enum {
	DEPTH = 8,	 /* receives, and the most operations of a round */
	WORDS = 1 << 14, /* of the longest message */
	PATIENCE_SECONDS = 120,
	ROUNDS_PER_CONNECTION = 500,
	ROUNDS_PER_BURST = 16,
	HURRIED_BURSTS = 12,
};

/* Each end registers one of these. */
struct memory {
	_Atomic uint64_t received; /* SENDs that the server has checked */
	uint64_t total;		   /* of the client's additions */
	uint64_t messages[DEPTH][WORDS];
	uint64_t scratch[DEPTH]
			[WORDS]; /* the server's is written; the client reads it into its own */
};

struct remote {
	uint64_t address;
	uint64_t rkey;
};

struct link {
	struct rdma_cm_id *id;
	struct memory *memory;
	int memory_file; /* -1 for private memory */
	struct ibv_mr *mr;
	struct remote remote;
	uint64_t sent;
	uint64_t added;
	unsigned int posted;
};

static struct ibv_qp_init_attr qp_attributes(void)
{
	return (struct ibv_qp_init_attr){ .cap = { 2 * DEPTH, DEPTH, 1, 1 }, .sq_sig_all = 1 };
}

static uint64_t mix(uint64_t value)
{
	value = (value + 1) * 0x9e3779b97f4a7c15;
	return value ^ value >> 29;
}

/* The key gives a message's length, as often short as long, and its words. */
static size_t words_of(uint64_t key)
{
	return 1 + mix(key) % (WORDS >> mix(~key) % 15);
}

static size_t fill(uint64_t *words, uint64_t key)
{
	for (size_t i = 0, count = words_of(key); i < count; i++)
		words[i] = mix(key * WORDS + i);
	return words_of(key) * sizeof(*words);
}

static void check(const uint64_t *words, uint64_t key, const char *what)
{
	for (size_t i = 0, count = words_of(key); i < count; i++)
		if (words[i] != mix(key * WORDS + i))
			errx(1, "%s %lu is wrong at word %zu of %zu", what, key, i, count);
}

/* False for what a broken connection gives. */
static bool succeeded(const struct ibv_wc *completion)
{
	if (completion->status && completion->status != IBV_WC_WR_FLUSH_ERR &&
	    completion->status != IBV_WC_RETRY_EXC_ERR)
		errx(1, "a completion says: %s", ibv_wc_status_str(completion->status));
	return !completion->status;
}

/* Private memory, a memfd and a file in /dev/shm take turns. A peer can map the last two. */
static void map_memory(struct link *link, const char *name)
{
	static atomic_uint turn;
	unsigned int kind = turn++ % 3;
	int file = -1;

	if (kind) {
		file = kind == 1 ? memfd_create(name, 0)
				 : open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
		if (file < 0 || ftruncate(file, sizeof(struct memory)))
			err(1, "cannot make shared memory");
	}
	link->memory_file = file;
	link->memory = mmap(NULL, sizeof(struct memory), PROT_READ | PROT_WRITE,
			    kind ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
	if (link->memory == MAP_FAILED)
		err(1, "mmap");
}

/* Memory that has been deregistered is cleared, and must stay so until the next takes its place. */
static void retire_memory(struct memory *memory)
{
	static struct memory *_Atomic retired;

	memset(memory, 0, sizeof(*memory));

	uint64_t *words = (uint64_t *)atomic_exchange(&retired, memory);

	if (!words)
		return;
	for (size_t i = 0; i < sizeof(*memory) / sizeof(*words); i++)
		if (words[i])
			errx(1, "word %zu was written after ibv_dereg_mr", i);
	munmap(words, sizeof(*memory));
}

static void link_open(struct link *link, const char *memory_name)
{
	uint8_t ack_timeout = 13;

	map_memory(link, memory_name);
	link->mr = ibv_reg_mr(link->id->pd, link->memory, sizeof(*link->memory),
			      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	if (!link->mr || rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					 &ack_timeout, sizeof(ack_timeout)))
		err(1, "cannot prepare a connection");
}

static void link_close(struct link *link)
{
	rdma_destroy_ep(link->id);
	if (ibv_dereg_mr(link->mr))
		err(1, "ibv_dereg_mr");
	retire_memory(link->memory);
	if (link->memory_file >= 0)
		close(link->memory_file);
}

static void post_receive(struct link *link, uint64_t *message)
{
	if (rdma_post_recv(link->id, message, message, WORDS * sizeof(*message), link->mr))
		err(1, "rdma_post_recv");
}

/* False once the client has disconnected, or has long been silent. */
static bool wait_for_receive(struct link *link)
{
	struct pollfd sources[] = { { link->id->recv_cq_channel->fd, POLLIN },
				    { link->id->channel->fd, POLLIN } };
	struct ibv_cq *cq;
	void *context;

	if (poll(sources, 2, 1000 * 2 * PATIENCE_SECONDS) <= 0 || sources[1].revents ||
	    ibv_get_cq_event(link->id->recv_cq_channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	return true;
}

static bool check_receives(struct link *link)
{
	struct ibv_wc completion;

	ibv_req_notify_cq(link->id->recv_cq, 0);
	while (ibv_poll_cq(link->id->recv_cq, 1, &completion) == 1) {
		uint64_t *message = (uint64_t *)completion.wr_id;
		uint64_t number = link->memory->received;

		if (!succeeded(&completion))
			return false;
		if (completion.byte_len != words_of(number) * sizeof(*message))
			errx(1, "SEND %lu has %u bytes", number, completion.byte_len);
		check(message, number, "SEND");
		link->memory->received++;
		post_receive(link, message);
	}
	return true;
}

static void *serve(void *id)
{
	struct link link = { .id = id };

	link_open(&link, "soak-server");

	struct remote self = { (uintptr_t)link.memory, link.mr->rkey };
	struct rdma_conn_param parameters = { &self, sizeof(self), .responder_resources = 4,
					      .rnr_retry_count = 7 };

	for (int i = 0; i < DEPTH; i++)
		post_receive(&link, link.memory->messages[i]);
	if (!rdma_accept(link.id, &parameters))
		while (check_receives(&link) && wait_for_receive(&link))
			continue;
	link_close(&link);
	return NULL;
}

static void listen_for_ever(struct rdma_addrinfo *address)
{
	struct ibv_qp_init_attr attributes = qp_attributes();
	struct rdma_cm_id *listener;
	struct rdma_cm_id *id;
	pthread_t thread;

	if (rdma_create_ep(&listener, address, NULL, &attributes) || rdma_listen(listener, 8))
		err(1, "cannot listen");
	for (;;)
		if (!rdma_get_request(listener, &id) && !pthread_create(&thread, NULL, serve, id))
			pthread_detach(thread);
}

static void post(struct link *link, enum ibv_wr_opcode opcode, void *local, size_t length,
		 size_t offset)
{
	struct ibv_sge piece = { (uintptr_t)local, length, link->mr->lkey };
	struct ibv_send_wr request = { link->posted++, NULL, &piece, 1, opcode };
	struct ibv_send_wr *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = link->remote.address + offset;
		request.wr.atomic.rkey = link->remote.rkey;
		request.wr.atomic.compare_add = 1;
	} else {
		request.wr.rdma.remote_addr = link->remote.address + offset;
		request.wr.rdma.rkey = link->remote.rkey;
	}
	if (ibv_post_send(link->id->qp, &request, &bad))
		errx(1, "ibv_post_send");
}

/* Each request completes once and in order, and none succeeds after one has failed. */
static bool complete(struct link *link)
{
	bool well = true;

	for (unsigned int i = 0; i < link->posted; i++) {
		struct ibv_wc completion;

		if (rdma_get_send_comp(link->id, &completion) != 1 || completion.wr_id != i)
			errx(1, "completion %u is missing or out of order", i);
		if (succeeded(&completion) && !well)
			errx(1, "a request succeeded after one had failed");
		well &= !completion.status;
	}
	link->posted = 0;
	return well;
}

/* A SEND that has completed must reach the server's program. */
static bool confirm_delivery(struct link *link)
{
	for (int pause = 0;; pause = pause < 10000 ? 2 * pause + 10 : pause) {
		post(link, IBV_WR_RDMA_READ, &link->memory->received, 8,
		     offsetof(struct memory, received));
		if (!complete(link))
			return false;
		if (link->memory->received == link->sent)
			return true;
		usleep(pause);
	}
}

static bool run_round(struct link *link)
{
	struct memory *memory = link->memory;
	int count = 1 + random() % DEPTH;
	uint64_t keys[DEPTH];

	for (int i = 0; i < count; i++) {
		size_t slot = offsetof(struct memory, scratch) + i * sizeof(memory->scratch[0]);
		uint64_t *message = memory->messages[i];

		keys[i] = random();
		if (keys[i] % 3 == 0) {
			post(link, IBV_WR_SEND, message, fill(message, link->sent++), 0);
		} else if (keys[i] % 3 == 1) {
			post(link, IBV_WR_RDMA_WRITE, message, fill(message, keys[i]), slot);
			post(link, IBV_WR_RDMA_READ, memory->scratch[i], words_of(keys[i]) * 8,
			     slot);
		} else {
			post(link, IBV_WR_ATOMIC_FETCH_AND_ADD, message, 8,
			     offsetof(struct memory, total));
		}
	}
	if (!complete(link))
		return false;
	for (int i = 0; i < count; i++) {
		if (keys[i] % 3 == 1)
			check(memory->scratch[i], keys[i], "WRITE and READ");
		if (keys[i] % 3 == 2 && memory->messages[i][0] != link->added++)
			errx(1, "addition %lu found %lu", link->added - 1, memory->messages[i][0]);
	}
	return confirm_delivery(link);
}

static void rest(int milliseconds)
{
	static int hurried_bursts;
	struct pollfd input = { STDIN_FILENO, POLLIN };
	char lines[64];

	if (hurried_bursts)
		hurried_bursts--;
	else if (milliseconds && poll(&input, 1, milliseconds) == 1 &&
		 read(input.fd, lines, sizeof(lines)) > 0)
		hurried_bursts = HURRIED_BURSTS;
}

static void use_one_connection(struct rdma_addrinfo *address, int rest_milliseconds)
{
	struct ibv_qp_init_attr attributes = qp_attributes();
	struct rdma_conn_param parameters = { .initiator_depth = 4,
					      .retry_count = 7,
					      .rnr_retry_count = 7 };
	struct link link = { 0 };

	if (rdma_create_ep(&link.id, address, NULL, &attributes))
		return;
	link_open(&link, "soak-client");
	if (!rdma_connect(link.id, &parameters)) {
		memcpy(&link.remote, link.id->event->param.conn.private_data, sizeof(link.remote));
		for (int round = 1; round <= ROUNDS_PER_CONNECTION && run_round(&link); round++) {
			alarm(PATIENCE_SECONDS);
			if (round % ROUNDS_PER_BURST == 0) {
				putchar('.');
				rest(rest_milliseconds);
			}
		}
	}
	link_close(&link);
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_flags = argc < 2 ? RAI_PASSIVE : 0,
				       .ai_port_space = RDMA_PS_TCP };
	struct rdma_addrinfo *address;

	setbuf(stdout, NULL);
	srandom(getpid());
	if (rdma_getaddrinfo(argv[1] ? argv[1] : "0.0.0.0", PORT, &hints, &address))
		err(1, "rdma_getaddrinfo");
	if (argc < 2)
		listen_for_ever(address);
	for (;;) {
		alarm(PATIENCE_SECONDS);
		use_one_connection(address, argc > 2 ? atoi(argv[2]) : 0);
		usleep(10000);
	}
}

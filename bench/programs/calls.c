/*
 * calls NAME [ARGUMENT...]
 *
 * Prints the microseconds that one of the calls in `calls` takes. `round-trip` is their peer: a
 * bare exchange with another process on a socket, which is the least that a visit to the daemon
 * costs while both sleep between messages.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
	PORT = 1,
	BATCH = 64,
	HANDLES = 1024,
	DURATION_US = 100 * 1000,
};

static int echo;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_ah_attr address;
static void *buffer;
static size_t size;

#define TRY(call)                                                                                  \
	do {                                                                                       \
		if (call)                                                                          \
			err(1, "%s", #call);                                                       \
	} while (0)

static void start_echo(char **arguments)
{
	char message[64];
	int ends[2];
	pid_t child;

	TRY(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	TRY((child = fork()) < 0);
	close(ends[!child]);
	echo = ends[!!child];
	if (child)
		return;
	while (read(echo, message, sizeof(message)) > 0)
		TRY(write(echo, message, sizeof(message)) < 0);
	_exit(0);
}

static void round_trip(void)
{
	char message[64] = { 0 };

	TRY(write(echo, message, sizeof(message)) < 0 || read(echo, message, sizeof(message)) <= 0);
}

static void open_device(char **arguments)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	TRY(!devices || !devices[0] || !(context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	TRY(!(pd = ibv_alloc_pd(context)));
	TRY(ibv_query_port(context, PORT, &port));
	address = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = PORT };
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return;
	address.is_global = 1;
	address.grh = (struct ibv_global_route){ .sgid_index = 3, .hop_limit = 64 };
	TRY(ibv_query_gid(context, PORT, address.grh.sgid_index, &address.grh.dgid));
}

static void query_port(void)
{
	struct ibv_port_attr attr;

	TRY(ibv_query_port(context, PORT, &attr));
}

static void query_device(void)
{
	struct ibv_device_attr attr;

	TRY(ibv_query_device(context, &attr));
}

static void query_gid(void)
{
	struct ibv_gid_entry entry;

	TRY(ibv_query_gid_ex(context, PORT, 0, &entry, 0));
}

static void query_pkey(void)
{
	__be16 pkey;

	TRY(ibv_query_pkey(context, PORT, 0, &pkey));
}

/* Destroys the oldest of many address handles, and makes one for the next LID. */
static void replace_handle(void)
{
	static struct ibv_ah *handles[HANDLES];
	static unsigned int next;

	next = (next + 1) % HANDLES;
	TRY(handles[next] && ibv_destroy_ah(handles[next]));
	address.dlid = next + 1;
	TRY(!(handles[next] = ibv_create_ah(pd, &address)));
}

/* As before Linux 6.11, which cannot look up one mapping. */
static void refuse_lookups(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(steps) / sizeof(*steps), steps };

	TRY(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

/* SIZE MAPPINGS [no-lookup]. The other mappings lie below the buffer, and so come first in lists.
 */
static void make_buffer(char **arguments)
{
	TRY(!arguments[0] || !arguments[1]);
	if (arguments[2])
		refuse_lookups();
	open_device(arguments);
	size = strtoul(arguments[0], NULL, 10);
	buffer = mmap(NULL, size, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	TRY(buffer == MAP_FAILED);
	for (long i = strtol(arguments[1], NULL, 10); i > 0; i--)
		TRY(mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			 0) == MAP_FAILED);
}

static void register_buffer(void)
{
	struct ibv_mr *mr =
		ibv_reg_mr(pd, buffer, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	TRY(!mr || ibv_dereg_mr(mr));
}

static const struct call {
	const char *name;
	void (*prepare)(char **arguments);
	void (*perform)(void);
} calls[] = {
	{ "round-trip", start_echo, round_trip },
	{ "query-port", open_device, query_port },
	{ "query-device", open_device, query_device },
	{ "query-gid", open_device, query_gid },
	{ "query-pkey", open_device, query_pkey },
	{ "address-handle", open_device, replace_handle },
	{ "region", make_buffer, register_buffer },
};

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static double time_each(void (*perform)(void))
{
	double start = microseconds(), spent;
	long count = 0;

	do {
		for (int i = 0; i < BATCH; i++)
			perform();
		count += BATCH;
		spent = microseconds() - start;
	} while (spent < DURATION_US);
	return spent / count;
}

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < sizeof(calls) / sizeof(*calls); i++) {
		if (strcmp(argv[1], calls[i].name))
			continue;
		calls[i].prepare(argv + 2);
		printf("%f\n", time_each(calls[i].perform));
		return 0;
	}
	errx(2, "usage: calls NAME [ARGUMENT...], with a NAME from the table in calls.c");
}

/*
 * Control messages, against the whole daemon. An input is a series of records: a byte that picks a
 * connection, two of length, and a packet. With the byte's top bit, the packet brings the last
 * descriptor that the daemon has handed out.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/control/daemon.h"
#include "daemon/model/clients.h"
#include "daemon/model/power.h"
#include "input.h"
#include "ipc/directory.h"

enum {
	FRESH,
	GREETED,
	ATTACHED,
	CONNECTIONS,
	WITH_FD = 0x80,
	HOSTS = 4,
};

extern const struct module *const daemon_modules[];

static struct server *server;
static struct fabric *fabric;
static int memory; /* of an idle child, so that wild addresses do not hit the fuzzer */
static int last_fd = -1;

static void quit(struct task *task)
{
	loop_quit(task->loop);
}

static void turn(void)
{
	struct task task;

	task_init(&task, fabric->loop, quit);
	task_schedule(&task);
	loop_run(fabric->loop);
}

static void remove_directory(void)
{
	directory_remove(fabric->directory);
}

static void start_daemon(const char *directory)
{
	g_autoptr(GString) error = g_string_new(NULL);
	struct loop *loop = loop_new(&monotonic_clock);

	require(loop != NULL);

	struct daemon *daemon = daemon_new(loop, daemon_modules);
	struct fabric_config config = {
		.name = "fuzz",
		.directory = g_intern_string(directory),
		.options = { .link = SUBNET_INFINIBAND, .embedded_sm = true },
		.loop = loop,
		.log = daemon->server.log,
		.modules = daemon_modules,
		.daemon = daemon,
	};

	server = &daemon->server;
	fabric = daemon->fabric = fabric_new(&config, topology_default(HOSTS), error);
	require(fabric != NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	g_autofree char *directory = g_dir_make_tmp("weft-fuzz-XXXXXX", NULL);
	pid_t child = fork();

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
	}

	g_autofree char *path = g_strdup_printf("/proc/%d/mem", child);

	memory = open(path, O_RDWR);
	require(memory >= 0 && directory && !chdir(directory));
	start_daemon(directory);
	atexit(remove_directory);
	signal(SIGPIPE, SIG_IGN);
	turn();
	return 0;
}

static void drain(int socket)
{
	struct message reply;

	while (!message_receive(socket, &reply)) {
		if (reply.fd_count) {
			close(last_fd);
			last_fd = message_take_fd(&reply, 0);
		}
		message_close_fds(&reply);
	}
}

static int connect_as(int kind)
{
	struct message first;
	int ends[2];

	require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	if (kind == ATTACHED) {
		/* With no pid, no fault can send the fuzzer a signal. */
		message_init(&first, MSG_ATTACH, "h1", sizeof("h1"));
		message_add_fd(&first, dup(memory));
		clients_accept(fabric, ends[1], 0, &first);
		return ends[0];
	}
	server_add_connection(server, ends[1]);
	if (kind == GREETED) {
		message_init(&first, MSG_HELLO, weft_build_id, strlen(weft_build_id));
		message_send(ends[0], &first);
		turn();
	}
	return ends[0];
}

static void send_record(struct input *input, const int *sockets)
{
	unsigned int choice = input_number(input, 1);
	int socket = sockets[(choice & ~WITH_FD) % CONNECTIONS];
	size_t length = input_number(input, 2) % (MESSAGE_MAX_BODY + 1);
	struct message message = { 0 };

	length = input_copy(input, (char *)&message + offsetof(struct message, header), length);
	if (length < sizeof(message.header)) {
		send(socket, &message.header, length, MSG_NOSIGNAL);
	} else {
		message.length = length - sizeof(message.header);
		if (choice & WITH_FD && last_fd >= 0)
			message_add_fd(&message, last_fd);
		message_send(socket, &message);
	}
	turn();
	drain(socket);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, size };
	int sockets[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++)
		sockets[i] = connect_as(i);
	while (input.left)
		send_record(&input, sockets);
	for (int i = 0; i < CONNECTIONS; i++)
		close(sockets[i]);
	close(last_fd);
	last_fd = -1;
	for (unsigned int i = 0; i < fabric->host_count; i++)
		host_set_state(&fabric->hosts[i], HOST_RUNNING);
	turn();
	turn();
	require(!fabric->living_clients);
	return 0;
}

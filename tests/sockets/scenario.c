/*
 * socket_scenarios ADDRESS all|rdma|NAME [young]: runs scenarios, each in a process of its own.
 * With "young", their connections follow short ones.
 */
#include "scenario.h"

#include <netinet/tcp.h>
#include <sys/param.h>

enum {
	MAX_SCENARIOS = 128,
	PIECE = 100000,
};

static struct scenario {
	const char *name;
	void (*run)(void);
	enum carrier carrier;
} scenarios[MAX_SCENARIOS];
static int scenario_count;
static bool wants_young;

char text[256];
const char *host;

void scenario_register(const char *name, void (*run)(void), enum carrier carrier)
{
	CHECK(scenario_count < MAX_SCENARIOS);
	scenarios[scenario_count++] = (struct scenario){ name, run, carrier };
}

void see(const char *expression, long value)
{
	if (value == -1)
		printf("  %s: %s\n", expression, strerrorname_np(errno));
	else
		printf("  %s: %ld\n", expression, value);
}

void see_text(const char *expression, long value)
{
	if (value > 0)
		printf("  %s: %ld \"%s\"\n", expression, value, text);
	else
		see(expression, value);
	memset(text, 0, sizeof(text));
}

static void exchange(struct pair ends)
{
	char byte = 0;

	CHECK(write(ends.server, &byte, 1) == 1 && read(ends.client, &byte, 1) == 1);
	CHECK(write(ends.client, &byte, 1) == 1 && read(ends.server, &byte, 1) == 1);
}

/* Under the switch, a client has an even port only if it starts young. */
static int listen_for_scenario(in_port_t *port)
{
	int listener = listen_anywhere(port);

	for (bool is_ready = !wants_young; !is_ready;) {
		struct sockaddr_in client = { 0 };
		struct pair ends = { connect_to(host, *port) };

		ends.server = accept(listener, &client, &(socklen_t){ sizeof(client) });
		exchange(ends);
		CHECK(!close(ends.client) && !close(ends.server));
		is_ready = ntohs(client.sin_port) % 2 == 0;
	}
	return listener;
}

struct pair unused_pair(void)
{
	in_port_t port;
	int listener = listen_for_scenario(&port);
	struct pair ends = { connect_to(host, port), accept(listener, NULL, NULL) };

	CHECK(ends.server >= 0 && !close(listener));
	set_option(ends.client, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(ends.server, IPPROTO_TCP, TCP_NODELAY, 1);
	return ends;
}

struct pair pair(void)
{
	struct pair ends = unused_pair();

	exchange(ends);
	return ends;
}

int with_client(void (*client)(int fd), pid_t *child)
{
	in_port_t port;
	int listener = listen_for_scenario(&port), fd;

	*child = fork();
	if (!*child) {
		client(connect_to(host, port));
		exit(EXIT_SUCCESS);
	}
	fd = accept(listener, NULL, NULL);
	CHECK(fd >= 0 && !close(listener));
	return fd;
}

int events_now(int fd)
{
	struct pollfd entry = { fd, ANY_EVENT };

	CHECK(poll(&entry, 1, 0) >= 0);
	return entry.revents;
}

int await(int fd, short events)
{
	CHECK(poll(&(struct pollfd){ fd, events }, 1, PATIENCE_MS) == 1);
	return events_now(fd);
}

void await_unread(int fd, int count)
{
	for (int unread = -1; unread != count; usleep(100))
		CHECK(!ioctl(fd, FIONREAD, &unread));
}

void await_sleep(pid_t thread)
{
	char path[64], state = 0;

	snprintf(path, sizeof(path), "/proc/%d/stat", thread);
	/* Several times over, since a short wait for a lock looks the same. */
	for (int seen = 0; seen < 5; seen = state == 'S' ? seen + 1 : 0) {
		FILE *file = fopen(path, "re");

		CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
		fclose(file);
		usleep(500);
	}
}

int get_option(int fd, int level, int name)
{
	int value = 0;

	CHECK(!getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) }));
	return value;
}

void set_option(int fd, int level, int name, int value)
{
	CHECK(!setsockopt(fd, level, name, &value, sizeof(value)));
}

void handle(int number, void (*handler)(int), int flags)
{
	CHECK(!sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags },
			 NULL));
}

void set_nonblocking(int fd)
{
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
}

void put(int fd, const char *words)
{
	CHECK(write(fd, words, strlen(words)) == (ssize_t)strlen(words));
}

void send_pattern(int fd, uint64_t from, uint64_t to)
{
	char buffer[PIECE];

	for (; from < to; from += PIECE) {
		ssize_t length = MIN(to - from, PIECE);

		pattern_fill(buffer, length, from);
		CHECK(write(fd, buffer, length) == length);
	}
}

uint64_t receive_pattern(int fd, uint64_t from, uint64_t to)
{
	char buffer[PIECE];

	for (ssize_t length = 1; length && from < to; from += length) {
		length = read(fd, buffer, MIN(to - from, PIECE));
		CHECK(length >= 0 && pattern_matches(buffer, length, from));
	}
	return from;
}

uint64_t fill(int fd)
{
	char buffer[PIECE];

	for (uint64_t sent = 0;;) {
		pattern_fill(buffer, PIECE, sent);

		ssize_t length = send(fd, buffer, PIECE, MSG_DONTWAIT);

		CHECK(length > 0 || errno == EAGAIN);
		if (length > 0)
			sent += length;
		else if (!poll(&(struct pollfd){ fd, POLLOUT }, 1, 20))
			return sent;
	}
}

static void *run_task(void *data)
{
	struct task *task = data;

	task->id = gettid();
	task->result = task->run(task->fd);
	task->error = errno;
	return NULL;
}

void start(struct task *task, long (*run)(int fd), int fd)
{
	*task = (struct task){ run, fd };
	CHECK(!pthread_create(&task->thread, NULL, run_task, task));
}

void start_blocked(struct task *task, long (*run)(int fd), int fd)
{
	start(task, run, fd);
	while (!task->id)
		usleep(100);
	await_sleep(task->id);
}

long finish(struct task *task)
{
	CHECK(!pthread_join(task->thread, NULL));
	errno = task->error;
	return task->result;
}

long read_text(int fd)
{
	return read(fd, text, sizeof(text) - 1);
}

long send_bulk(int fd)
{
	send_pattern(fd, 0, BULK);
	return shutdown(fd, SHUT_WR);
}

long receive_all(int fd)
{
	return receive_pattern(fd, 0, UINT64_MAX);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct scenario *)a)->name, ((const struct scenario *)b)->name);
}

int main(int argc, char **argv)
{
	int failures = 0;

	CHECK(argc == 3 || argc == 4);
	wants_young = argc == 4;
	host = argv[1];
	setlinebuf(stdout);
	qsort(scenarios, scenario_count, sizeof(*scenarios), by_name);
	for (struct scenario *next = scenarios; next < scenarios + scenario_count; next++) {
		if (strcmp(argv[2], "all") && strcmp(argv[2], next->name) &&
		    (strcmp(argv[2], "rdma") || next->carrier != ON_RDMA))
			continue;
		printf("%s\n", next->name);

		pid_t child = fork();

		if (!child) {
			alarm(PATIENCE_MS / 1000);
			next->run();
			exit(EXIT_SUCCESS);
		}
		int status = reap(child);

		if (status)
			fprintf(stderr, "%s failed with status %d\n", next->name, status);
		failures += status != 0;
	}
	return failures > 0;
}

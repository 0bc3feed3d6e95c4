/*
 * socket_random serve|PORT ADDRESS SEED CONNECTIONS sharing|owning|young
 *
 * Two ends exchange streams of random lengths by random calls, between random duplications and
 * forks, and check every byte. With `owning`, only one process uses each end.
 *
 * With `young`, each connection follows some short ones, and is nearly busy enough to be moved when
 * the streams begin. Both ends are stopped at random, and some writers are killed.
 */
#include <fcntl.h>
#include <linux/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

#include "common.h"

enum {
	LARGEST_CALL_BITS = 18,
	LONGEST_STREAM_BITS = 22,
	PATIENCE_SECONDS = 30,
	SHORT_CONNECTIONS = 3,
	ROUND_TRIPS_TO_MOVE = 256,
	MAX_CONNECTIONS = 4096,
};

/* Shared by the processes that use one end, of which one runs at a time. */
static struct end {
	unsigned short random[3];
	uint64_t sent, to_send;
	uint64_t received, to_receive;
	bool half_closes, is_shut;
	bool is_done;
	bool is_shared;
	bool is_killed, outlives;
	bool has_even_port;
	unsigned round_trips;
	unsigned write_bits;
	uint64_t greetings; /* bytes each way, before the streams */
} * end;

static bool sharing, young;
/* What the writes of an end that is killed have accepted, in a file that both ends have mapped. */
static _Atomic uint64_t *accepted;
static int fd;
static char buffer[1 << LARGEST_CALL_BITS];

static unsigned below(unsigned limit)
{
	return nrand48(end->random) % limit;
}

/* Small sizes are as likely as large ones. */
static size_t some_size(unsigned bits)
{
	return 1 + below(1U << below(bits + 1));
}

static ssize_t send_file(size_t length)
{
	int file = memfd_create("part", MFD_CLOEXEC);
	ssize_t sent;

	CHECK(pwrite(file, buffer, length, 0) == (ssize_t)length);
	sent = sendfile(fd, file, NULL, length);
	close(file);
	return sent;
}

static void send_some(void)
{
	size_t wish = some_size(end->write_bits), length = MIN(wish, end->to_send - end->sent);
	size_t cut = below(length + 1);
	struct iovec parts[] = { { buffer, cut }, { buffer + cut, length - cut } };
	unsigned way = below(5);
	ssize_t sent;

	pattern_fill(buffer, length, end->sent);
	sent = way == 0	  ? write(fd, buffer, length)
	       : way == 1 ? send(fd, buffer, length, MSG_NOSIGNAL)
	       : way == 2 ? writev(fd, parts, 2)
	       : way == 3 ? sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0)
			  : send_file(length);
	CHECK(sent > 0 || errno == EAGAIN);
	end->sent += MAX(sent, 0);
	if (end->is_killed)
		*accepted = end->sent;
}

static void receive_some(void)
{
	size_t length = some_size(LARGEST_CALL_BITS), cut = below(length + 1);
	struct iovec parts[] = { { buffer, cut }, { buffer + cut, length - cut } };
	unsigned way = below(4);
	ssize_t received =
		way == 0   ? read(fd, buffer, length)
		: way == 1 ? recv(fd, buffer, length, MSG_PEEK)
		: way == 2 ? readv(fd, parts, 2)
			   : recvmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0);

	if (received < 0 && errno == EAGAIN)
		return;
	/* A kill may find a message of the switch unread, which makes it a reset. */
	if (end->outlives && (!received || (received < 0 && errno == ECONNRESET))) {
		CHECK(end->received >= *accepted);
		end->to_receive = end->received;
		return;
	}
	CHECK(received > 0 && end->received + received <= end->to_receive);
	CHECK(pattern_matches(buffer, received, end->received));
	end->received += way == 1 ? 0 : received;
}

static void wait_by_select(short events)
{
	fd_set reads, writes;

	FD_ZERO(&reads);
	FD_SET(fd, &reads);
	writes = reads;
	CHECK(select(fd + 1, events & POLLIN ? &reads : NULL, events & POLLOUT ? &writes : NULL,
		     NULL, NULL) > 0);
}

static void wait_by_epoll(short events)
{
	struct epoll_event event = { events | (below(2) ? EPOLLET : 0) };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	/* A stop ends this wait. */
	while (epoll_wait(epoll, &event, 1, -1) != 1)
		CHECK(young && errno == EINTR);
	close(epoll);
}

static void wait_for(short events)
{
	unsigned way = below(3);

	alarm(PATIENCE_SECONDS);
	if (way == 0)
		CHECK(poll(&(struct pollfd){ fd, events }, 1, -1) == 1);
	else if (way == 1)
		wait_by_select(events);
	else
		wait_by_epoll(events);
}

/* False once both streams are complete. */
static bool step(void)
{
	short events = (end->sent < end->to_send ? POLLOUT : 0) |
		       (end->received < end->to_receive ? POLLIN : 0);

	if (!(events & POLLOUT) && end->half_closes && !end->is_shut) {
		CHECK(!shutdown(fd, SHUT_WR));
		end->is_shut = true;
	}
	if (events && below(4))
		wait_for(events);
	if (events == POLLOUT || ((events & POLLOUT) && below(2)))
		send_some();
	else if (events)
		receive_some();
	return events;
}

static void duplicate(void)
{
	int copy = dup(fd);

	CHECK(copy >= 0 && !close(fd));
	fd = copy;
}

static void fork_somehow(void)
{
	enum {
		IDLE,
		BORROW,
		INHERIT
	} way = end->is_shared ? below(3) : IDLE;
	bool closes = below(2);
	pid_t child = fork();

	CHECK(child >= 0);
	if (way == INHERIT && !child)
		return;
	if (way != INHERIT && child) {
		CHECK(!reap(child));
		return;
	}
	for (unsigned steps = way == BORROW ? below(20) : 0; steps && step(); steps--)
		continue;
	if (closes)
		CHECK(!close(fd));
	exit(EXIT_SUCCESS);
}

/* Exchanges bytes until both ends have read one that their kernel's socket never saw. */
static void await_rdma(void)
{
	bool here, there;

	alarm(PATIENCE_SECONDS);
	do {
		struct tcp_info info;

		CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
		here = info.tcpi_bytes_received < end->greetings;
		CHECK(write(fd, &here, 1) == 1 && read(fd, &there, 1) == 1);
		end->greetings++;
	} while (!here || !there);
}

/* One end hands a connection that is on RDMA to a child, while the other waits. */
static void share_on_rdma(bool hands_over)
{
	char byte = 0;

	await_rdma();
	if (hands_over && fork())
		exit(EXIT_SUCCESS);
	CHECK(!hands_over || write(fd, &byte, 1) == 1);
	CHECK(read(fd, &byte, 1) == 1);
	CHECK(hands_over || write(fd, &byte, 1) == 1);
	end->greetings++;
}

static void make_round_trip(bool serves)
{
	char byte = 0;

	CHECK(serves || write(fd, &byte, 1) == 1);
	CHECK(read(fd, &byte, 1) == 1);
	CHECK(!serves || write(fd, &byte, 1) == 1);
}

static void schedule_death(void)
{
	struct sigevent death = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value.tv_nsec = 1 + 1000 * below(60000) };
	timer_t timer;

	CHECK(!timer_create(CLOCK_MONOTONIC, &death, &timer) &&
	      !timer_settime(timer, 0, &when, NULL));
}

static void run_end(void)
{
	if (end->is_killed) {
		*accepted = 0;
		schedule_death();
	}
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	do {
		/* Long enough for the other end to count as stalled. */
		if (!below(300))
			usleep(8000);
		if (!below(young ? 300 : 30))
			duplicate();
		if (!below(young ? 200 : 40) && !end->is_killed)
			fork_somehow();
	} while (step());
	/* The other end closes, or exits, with its last bytes still on their way. */
	if (end->half_closes) {
		CHECK(!fcntl(fd, F_SETFL, 0));
		CHECK(read(fd, buffer, 1) == 0);
	}
	if (below(2))
		CHECK(!close(fd));
	end->is_done = true;
	exit(EXIT_SUCCESS);
}

/* Both ends draw the same plan, and then part ways. */
static void plan(unsigned seed, unsigned number, bool serves)
{
	uint64_t mixed = ((uint64_t)seed << 20 | number) * 0x9e3779b97f4a7c15;
	uint64_t lengths[2];
	bool half_closes[2];

	*end = (struct end){ { mixed >> 16, mixed >> 32, mixed >> 48 } };
	for (int i = 0; i < 2; i++) {
		lengths[i] = below(2) && !young ? some_size(LONGEST_STREAM_BITS)
						: 1 + below(1 << LONGEST_STREAM_BITS);
		half_closes[i] = below(2);
	}
	end->to_send = lengths[serves];
	end->to_receive = lengths[!serves];
	end->half_closes = half_closes[serves];
	end->write_bits = young ? LARGEST_CALL_BITS - below(6) : LARGEST_CALL_BITS;
	end->is_shared = sharing || (young && !below(3));
	end->round_trips = young ? ROUND_TRIPS_TO_MOVE - below(40) : 0;
	if (young && !below(3)) {
		end->is_killed = below(2) == serves;
		end->outlives = !end->is_killed;
		end->to_send = end->is_killed ? UINT64_MAX : 0;
		end->to_receive = end->is_killed ? 0 : UINT64_MAX;
		end->half_closes = false;
	}
	end->random[0] += serves;
}

static void *map_shared_file(const char *name, size_t size)
{
	int file = open(name, O_RDWR | O_CREAT, 0600);
	void *memory;

	CHECK(file >= 0 && !ftruncate(file, size));
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	CHECK(memory != MAP_FAILED && !close(file));
	return memory;
}

static void use_end(bool serves, unsigned number)
{
	struct sockaddr_in local;

	CHECK(!getsockname(fd, (struct sockaddr *)&local, &(socklen_t){ sizeof(local) }));
	end->has_even_port = ntohs(local.sin_port) % 2 == 0;
	/* Long enough for the client to get far ahead on TCP. */
	if (serves && sharing && !below(5))
		usleep(70000);
	/* The others may all be shared before they have left TCP. */
	if (sharing && number < 2)
		share_on_rdma(number == serves);
	alarm(PATIENCE_SECONDS);
	for (; end->greetings < end->round_trips; end->greetings++)
		make_round_trip(serves);
	run_end();
}

/* Until all of the end's processes have ended. */
static void supervise(pid_t group)
{
	unsigned short random[3] = { end->random[0], end->random[2], end->random[1] };
	int status;

	for (pid_t ended; (ended = waitpid(-1, &status, young ? WNOHANG : 0)) >= 0;) {
		if (ended) {
			CHECK(status == (end->is_killed ? SIGKILL : 0));
			continue;
		}
		usleep(nrand48(random) % 10000);
		kill(-group, SIGSTOP);
		/* A few stops outlast the switch's patience. */
		usleep(nrand48(random) % (nrand48(random) % 60 ? 2000 : 150000));
		kill(-group, SIGCONT);
	}
	CHECK(end->is_done || end->is_killed);
}

int main(int argc, char **argv)
{
	CHECK(argc == 6);

	bool serves = !strcmp(argv[1], "serve");
	in_port_t port = strtoul(argv[1], NULL, 10);
	int listener = serves ? listen_anywhere(&port) : -1;
	uint64_t sent = 0, received = 0;
	unsigned count = strtoul(argv[4], NULL, 10), even_ports = 0;

	sharing = !strcmp(argv[5], "sharing");
	young = !strcmp(argv[5], "young");
	CHECK(count <= MAX_CONNECTIONS);
	accepted = map_shared_file("accepted", MAX_CONNECTIONS * sizeof(*accepted));
	end = mmap(NULL, sizeof(*end), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(end != MAP_FAILED && !prctl(PR_SET_CHILD_SUBREAPER, 1));
	setlinebuf(stdout);
	printf("port %u\n", port);
	for (unsigned number = 0; number < count; number++, accepted++) {
		plan(strtoul(argv[3], NULL, 10), number, serves);
		for (int i = 0; young && i < SHORT_CONNECTIONS; i++) {
			fd = serves ? accept(listener, NULL, NULL) : connect_to(argv[2], port);
			make_round_trip(serves);
			CHECK(!close(fd));
		}
		fd = serves ? accept(listener, NULL, NULL) : -1;

		pid_t child = fork();

		if (!child) {
			CHECK(!young || (!setpgid(0, 0) && !prctl(PR_SET_PDEATHSIG, SIGKILL)));
			fd = serves ? fd : connect_to(argv[2], port);
			use_end(serves, number);
		}
		close(fd);
		supervise(child);
		even_ports += end->has_even_port;
		sent += end->greetings + end->sent;
		received += end->greetings + end->received;
	}
	printf("sent %ju received %ju\n", (uintmax_t)sent, (uintmax_t)received);
	printf("%u even ports\n", even_ports);
	return 0;
}

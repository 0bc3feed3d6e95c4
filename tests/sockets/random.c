/*
 * socket_random serve|PORT ADDRESS SEED CONNECTIONS sharing|owning
 *
 * Two ends exchange streams of random lengths by random calls, between random duplications and
 * forks, and check every byte. With `owning`, only one process uses each end.
 */
#include <fcntl.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "common.h"

enum {
	LARGEST_CALL_BITS = 18,
	LONGEST_STREAM_BITS = 21,
	PATIENCE_SECONDS = 30,
};

/* Shared by the processes that use one end, of which one runs at a time. */
static struct end {
	unsigned short random[3];
	uint64_t sent, to_send;
	uint64_t received, to_receive;
	bool half_closes, is_shut;
	bool is_done;
	uint64_t greetings; /* bytes each way, before the streams */
} * end;

static bool sharing;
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
	size_t wish = some_size(LARGEST_CALL_BITS), length = MIN(wish, end->to_send - end->sent);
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

	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) &&
	      epoll_wait(epoll, &event, 1, -1) == 1);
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
	} way = sharing ? below(3) : IDLE;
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

static void run_end(void)
{
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	do {
		/* Long enough for the other end to count as stalled. */
		if (!below(300))
			usleep(8000);
		if (!below(30))
			duplicate();
		if (!below(40))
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
		lengths[i] = below(2) ? some_size(LONGEST_STREAM_BITS)
				      : 1 + below(1 << LONGEST_STREAM_BITS);
		half_closes[i] = below(2);
	}
	end->to_send = lengths[serves];
	end->to_receive = lengths[!serves];
	end->half_closes = half_closes[serves];
	end->random[0] += serves;
}

int main(int argc, char **argv)
{
	CHECK(argc == 6);

	bool serves = !strcmp(argv[1], "serve");
	in_port_t port = strtoul(argv[1], NULL, 10);
	int listener = serves ? listen_anywhere(&port) : -1, status;
	uint64_t sent = 0, received = 0;

	sharing = !strcmp(argv[5], "sharing");
	end = mmap(NULL, sizeof(*end), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(end != MAP_FAILED && !prctl(PR_SET_CHILD_SUBREAPER, 1));
	setlinebuf(stdout);
	printf("port %u\n", port);
	for (unsigned number = 0; number < strtoul(argv[4], NULL, 10); number++) {
		plan(strtoul(argv[3], NULL, 10), number, serves);
		fd = serves ? accept(listener, NULL, NULL) : -1;
		if (!fork()) {
			fd = serves ? fd : connect_to(argv[2], port);
			/* Long enough for the client to get far ahead on TCP. */
			if (serves && sharing && !below(5))
				usleep(70000);
			/* The others may all be shared before they have left TCP. */
			if (sharing && number < 2)
				share_on_rdma(number == serves);
			run_end();
		}
		close(fd);
		while (wait(&status) > 0)
			CHECK(status == 0);
		CHECK(end->is_done);
		sent += end->greetings + end->sent;
		received += end->greetings + end->received;
	}
	printf("sent %ju received %ju\n", (uintmax_t)sent, (uintmax_t)received);
	return 0;
}

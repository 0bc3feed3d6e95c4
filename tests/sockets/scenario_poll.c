/* poll, select and epoll. */
#include <sys/eventfd.h>
#include <sys/select.h>

#include "scenario.h"

static int control(int epoll, int operation, int fd, uint32_t events)
{
	return epoll_ctl(epoll, operation, fd, &(struct epoll_event){ events, { .fd = fd } });
}

static int epoll_with(int fd, uint32_t events)
{
	int epoll = epoll_create1(0);

	CHECK(!control(epoll, EPOLL_CTL_ADD, fd, events));
	return epoll;
}

/* The events of the one descriptor that has any, or 0. */
static long take(int epoll, int timeout)
{
	struct epoll_event events[2];
	int count = epoll_wait(epoll, events, 2, timeout);

	CHECK(count == 0 || count == 1);
	return count ? events[0].events : 0;
}

static long take_blocking(int epoll)
{
	return take(epoll, PATIENCE_MS);
}

SCENARIO(poll_among_other_descriptors, ON_RDMA)
{
	struct pair p = pair();
	int counter = eventfd(0, 0);
	struct pollfd fds[100] = { { p.server, POLLRDNORM }, { counter, POLLIN }, { 999, POLLIN } };

	for (int i = 3; i < 100; i++)
		fds[i].fd = -1;
	SEE(poll(fds, 2, 0));
	SEE(poll(fds, 2, 10));
	CHECK(!eventfd_write(counter, 1));
	SEE(poll(fds, 2, -1));
	put(p.client, "x");
	await(p.server, POLLIN);
	SEE(poll(fds, 100, -1));
	for (int i = 0; i < 4; i++)
		SEE(fds[i].revents);
}

SCENARIO(select_sets_and_time_left, ON_RDMA)
{
	struct pair p = pair();
	struct timeval timeout = { 0, 10000 };
	fd_set reads, writes;

	FD_ZERO(&reads);
	FD_SET(p.server, &reads);
	writes = reads;
	SEE(select(FD_SETSIZE, &reads, NULL, NULL, &timeout));
	SEE(FD_ISSET(p.server, &reads));
	SEE(timeout.tv_usec);
	put(p.client, "x");
	reads = writes;
	SEE(pselect(FD_SETSIZE, &reads, NULL, NULL, NULL, NULL));
	FD_SET(p.client, &reads);
	SEE(select(FD_SETSIZE, &reads, &writes, NULL, NULL));
	SEE(FD_ISSET(p.server, &reads) + 2 * FD_ISSET(p.client, &reads));
	SEE(select(1 << 20, &reads, NULL, NULL, NULL));
	FD_SET(30, &reads);
	SEE(select(FD_SETSIZE, &reads, NULL, NULL, NULL));
}

static void ignore_signal(int number)
{
}

SCENARIO(a_mask_lets_a_pending_signal_in, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN);
	struct epoll_event event;
	sigset_t only, none;
	fd_set reads;

	sigemptyset(&none);
	only = none;
	sigaddset(&only, SIGUSR1);
	signal(SIGUSR1, ignore_signal);
	sigprocmask(SIG_BLOCK, &only, NULL);
	FD_ZERO(&reads);
	FD_SET(p.server, &reads);
	/* This leaves the switch an event that it has yet to take. */
	SEE(take(epoll, 5));
	put(p.client, "x");
	SEE_TEXT(read_text(p.server));
	raise(SIGUSR1);
	SEE(ppoll(&(struct pollfd){ p.server, POLLIN }, 1, &(struct timespec){ 0 }, &none));
	raise(SIGUSR1);
	SEE(pselect(p.server + 1, &reads, NULL, NULL, NULL, &none));
	raise(SIGUSR1);
	SEE(epoll_pwait(epoll, &event, 1, -1, &none));
	raise(SIGUSR1);
	SEE(epoll_pwait(epoll, &event, 1, 0, &none));
	SEE(epoll_pwait2(epoll, &event, 1, &(struct timespec){ 0, 1 }, &none));
	raise(SIGUSR1);
	SEE(epoll_pwait2(epoll, &event, 1, &(struct timespec){ 0, 1000000 }, NULL));
	sigprocmask(SIG_BLOCK, NULL, &only);
	SEE(sigismember(&only, SIGUSR1) + 2 * sigismember(&only, SIGUSR2));
}

SCENARIO(epoll_level, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN);

	SEE(take(epoll, 5));
	put(p.client, "ab");
	SEE(take_blocking(epoll));
	SEE_TEXT(read(p.server, text, 1));
	SEE(take(epoll, 0));
	SEE_TEXT(read(p.server, text, 1));
	SEE(take(epoll, 0));
	SEE(control(epoll, EPOLL_CTL_MOD, p.server, EPOLLIN | EPOLLOUT));
	SEE(take(epoll, 0));
	SEE(control(epoll, EPOLL_CTL_DEL, p.server, 0));
	SEE(take(epoll, 0));
}

SCENARIO(epoll_edge, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);

	SEE(take(epoll, 0));
	SEE(take(epoll, 5));
	put(p.client, "a");
	SEE(take_blocking(epoll));
	SEE(take(epoll, 5));
	put(p.client, "b");
	SEE(take_blocking(epoll));
	SEE_TEXT(read_text(p.server));

	uint64_t sent = fill(p.server);

	SEE(take(epoll, 0));
	receive_pattern(p.client, 0, sent);
	SEE(take_blocking(epoll));
	SEE(close(p.client));
	SEE(await(p.server, POLLRDHUP));
	SEE(take_blocking(epoll));
}

SCENARIO(epoll_one_shot, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN | EPOLLONESHOT);

	put(p.client, "a");
	SEE(take_blocking(epoll));
	put(p.client, "b");
	await_unread(p.server, 2);
	SEE(take(epoll, 0));
	SEE(control(epoll, EPOLL_CTL_MOD, p.server, EPOLLIN | EPOLLONESHOT));
	SEE(take(epoll, 0));
	SEE_TEXT(read_text(p.server));
	SEE(close(p.client));
	SEE_TEXT(read_text(p.server));
	SEE(take(epoll, 5));
	SEE(control(epoll, EPOLL_CTL_MOD, p.server, EPOLLRDHUP | EPOLLONESHOT));
	SEE(take(epoll, 0));
}

SCENARIO(epoll_always_reports_errors, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.client, 0);

	put(p.client, "unwanted");
	await(p.server, POLLIN);
	SEE(close(p.server));
	SEE(take_blocking(epoll));
	SEE(get_option(p.client, SOL_SOCKET, SO_ERROR));
	SEE(take(epoll, 0));
}

SCENARIO(epoll_refuses_bad_requests, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN | EPOLLEXCLUSIVE);

	SEE(control(epoll, EPOLL_CTL_ADD, p.server, EPOLLIN));
	SEE(control(epoll, EPOLL_CTL_MOD, p.server, EPOLLIN));
	SEE(control(epoll, EPOLL_CTL_MOD, p.client, EPOLLIN));
	SEE(control(epoll, EPOLL_CTL_DEL, p.client, EPOLLIN));
	SEE(control(epoll, 77, p.client, EPOLLIN));
	SEE(control(999, EPOLL_CTL_ADD, p.client, EPOLLIN));
	SEE(control(p.server, EPOLL_CTL_ADD, p.client, EPOLLIN));
	SEE(control(eventfd(0, 0), EPOLL_CTL_ADD, p.client, EPOLLIN));
}

SCENARIO(epoll_serves_all_in_turn, ON_RDMA)
{
	struct pair a = pair(), b = pair();
	int epoll = epoll_with(a.client, EPOLLOUT);
	struct epoll_event events[8];
	uint64_t seen = 0;

	CHECK(!control(epoll, EPOLL_CTL_ADD, b.client, EPOLLOUT));
	CHECK(!control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN));
	CHECK(!control(epoll, EPOLL_CTL_ADD, eventfd(1, 0), EPOLLIN));
	SEE(epoll_wait(epoll, events, 8, 0));
	for (int i = 0; i < 8; i++) {
		CHECK(epoll_wait(epoll, events, 1, 0) == 1);
		seen |= UINT64_C(1) << events[0].data.fd;
	}
	SEE(__builtin_popcountll(seen));
}

SCENARIO(epoll_follows_the_file_not_the_number, ON_RDMA)
{
	struct pair p = pair();
	int first = epoll_with(p.server, EPOLLIN), epoll = dup(first);
	int copy = dup(p.server);

	SEE(close(first));
	SEE(close(p.server));
	put(p.client, "x");
	SEE(take_blocking(epoll));
	SEE(close(copy));
	while (take(epoll, 0))
		continue;
	SEE(take(epoll, 5));
}

SCENARIO(epoll_before_connect, ON_RDMA)
{
	in_port_t port;
	int listener = listen_anywhere(&port);
	struct sockaddr_in address = address_of(host, port);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	int epoll = epoll_with(fd, EPOLLIN | EPOLLOUT | EPOLLET), server;

	SEE(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	SEE(take_blocking(epoll));
	SEE(get_option(fd, SOL_SOCKET, SO_ERROR));
	SEE(control(epoll, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLET));
	server = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
	SEE(read_text(server));
	put(server, "hello");
	SEE(take_blocking(epoll));
	SEE_TEXT(read_text(fd));
}

SCENARIO(epoll_changed_while_a_thread_sleeps, ON_RDMA)
{
	int epoll = epoll_create(1);
	struct pair p = pair();
	struct task task;

	start_blocked(&task, take_blocking, epoll);
	SEE(control(epoll, EPOLL_CTL_ADD, p.server, EPOLLIN));
	put(p.client, "x");
	SEE(finish(&task));
	SEE_TEXT(read_text(p.server));
	start_blocked(&task, take_blocking, epoll);
	SEE(control(epoll, EPOLL_CTL_MOD, p.server, EPOLLOUT));
	SEE(finish(&task));
}

SCENARIO(epoll_wakes_every_sleeper, ON_RDMA)
{
	struct pair p = pair();
	int epoll = epoll_with(p.server, EPOLLIN);
	struct task tasks[3];

	for (int i = 0; i < 3; i++)
		start_blocked(&tasks[i], take_blocking, epoll);
	put(p.client, "x");
	for (int i = 0; i < 3; i++)
		SEE(finish(&tasks[i]));
}

static long await_input(int fd)
{
	return await(fd, POLLIN) & POLLIN;
}

SCENARIO(epoll_inside_epoll_and_poll, ON_RDMA)
{
	struct pair p = pair();
	int inner = epoll_with(p.server, EPOLLIN), outer = epoll_with(inner, EPOLLIN);
	struct task task;

	SEE(take(outer, 5));
	start_blocked(&task, take_blocking, outer);
	put(p.client, "a");
	SEE(finish(&task));
	SEE(take(inner, 0));
	SEE_TEXT(read_text(p.server));
	SEE(take(outer, 0));
	SEE(events_now(inner));
	start_blocked(&task, await_input, inner);
	put(p.client, "b");
	SEE(finish(&task));
}

static long await_room(int fd)
{
	return await(fd, POLLOUT) & POLLOUT;
}

SCENARIO(report_14_one_thread_connects_and_accepts, ON_RDMA)
{
	in_port_t port;
	int listener = listen_anywhere(&port), client = connect_to(host, port), server;

	put(client, "before accept");
	server = accept(listener, NULL, NULL);
	SEE_TEXT(read_text(server));
	put(server, "reply");
	SEE_TEXT(read_text(client));
}

SCENARIO(report_14_two_threads_poll_one_socket, ON_RDMA)
{
	struct pair p = pair();
	struct task reader, writer;
	uint64_t sent = fill(p.client);

	start_blocked(&reader, await_input, p.client);
	start_blocked(&writer, await_room, p.client);
	receive_pattern(p.server, 0, sent);
	SEE(finish(&writer));
	put(p.server, "x");
	SEE(finish(&reader));
}

/* Reading, writing, ending, and being interrupted. */
#include <netinet/tcp.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "scenario.h"

SCENARIO(every_form_of_writing, ON_RDMA)
{
	struct pair p = pair();
	struct iovec parts[] = { { "ab", 2 }, { NULL, 0 }, { "cd", 2 } };
	struct mmsghdr messages[] = { { { .msg_iov = parts, .msg_iovlen = 3 } },
				      { { .msg_iov = parts, .msg_iovlen = 1 } } };

	SEE(write(p.client, "1", 1));
	SEE(write(p.client, "", 0));
	SEE(send(p.client, "2", 1, MSG_MORE));
	SEE(sendto(p.client, "3", 1, 0, NULL, 0));
	SEE(writev(p.client, parts, 3));
	SEE(writev(p.client, parts, 0));
	SEE(pwritev2(p.client, parts, 3, -1, 0));
	SEE(sendmsg(p.client, &messages[0].msg_hdr, 0));
	SEE(sendmmsg(p.client, messages, 2, 0));
	SEE(messages[1].msg_len);
	SEE(dprintf(p.client, "<%d>", 7));
	SEE(pwrite(p.client, "x", 1, 0));
	SEE_TEXT(recv(p.server, text, 24, MSG_WAITALL));
}

SCENARIO(every_form_of_reading, ON_RDMA)
{
	struct pair p = pair();
	struct iovec parts[] = { { text, 1 }, { NULL, 0 }, { text + 1, 2 } };
	struct sockaddr_in from;
	socklen_t length = sizeof(from);
	struct mmsghdr messages[] = { { { &from, sizeof(from), parts, 3, .msg_flags = -1 } },
				      { { .msg_iov = &(struct iovec){ text + 3, 99 }, 1 } },
				      { { .msg_iov = parts, 1 } } };

	put(p.client, "abcdefghijklmnopqrstuvwxyz");
	await_unread(p.server, 26);
	SEE_TEXT(read(p.server, text, 0));
	SEE_TEXT(read(p.server, text, 2));
	SEE_TEXT(recv(p.server, text, 2, MSG_PEEK));
	SEE_TEXT(recv(p.server, text, 2, MSG_TRUNC));
	SEE_TEXT(recvfrom(p.server, text, 2, 0, (struct sockaddr *)&from, &length));
	SEE(length);
	SEE_TEXT(readv(p.server, parts, 3));
	SEE_TEXT(preadv2(p.server, parts, 3, -1, 0));
	SEE_TEXT(recvmsg(p.server, &messages[0].msg_hdr, 0));
	SEE(messages[0].msg_hdr.msg_namelen + messages[0].msg_hdr.msg_flags);
	SEE_TEXT(recvmmsg(p.server, messages, 3, MSG_WAITFORONE, NULL));
	SEE_TEXT(recv(p.server, text, 1, MSG_DONTWAIT));
	SEE_TEXT(recv(p.server, text, 1, MSG_OOB));
	SEE_TEXT(recv(p.server, text, 1, MSG_ERRQUEUE));
}

SCENARIO(bad_arguments, ON_RDMA)
{
	static struct iovec many[1025];
	struct pair p = pair();
	void *volatile nowhere = NULL;

	SEE(writev(p.client, many, 1025));
	SEE(sendmsg(p.client, &(struct msghdr){ .msg_iov = many, .msg_iovlen = 1025 }, 0));
	SEE(write(p.client, nowhere, 1));
	SEE(shutdown(p.client, 7));
	put(p.client, "whole");
	SEE_TEXT(read_text(p.server));
}

SCENARIO(tiny_writes_pile_up_unread, ON_RDMA)
{
	struct pair p = pair();
	int unread = 0;

	for (int i = 0; i < 200; i++)
		put(p.client, (char[]){ 'a' + i % 26, 0 });
	SEE_TEXT(recv(p.server, text, 200, MSG_PEEK | MSG_WAITALL));
	SEE(ioctl(p.server, FIONREAD, &unread));
	SEE(unread);
}

SCENARIO(bulk_both_ways_at_once, ON_RDMA)
{
	struct pair p = unused_pair();
	struct task tasks[3];

	start(&tasks[0], send_bulk, p.client);
	start(&tasks[1], send_bulk, p.server);
	start(&tasks[2], receive_all, p.client);
	SEE(receive_all(p.server));
	for (int i = 0; i < 3; i++)
		SEE(finish(&tasks[i]));
}

SCENARIO(one_call_moves_everything, ON_RDMA)
{
	struct pair p = pair();
	struct task task;
	static char buffer[BULK];

	start(&task, receive_all, p.server);
	pattern_fill(buffer, BULK, 0);
	SEE(write(p.client, buffer, BULK));
	SEE(shutdown(p.client, SHUT_WR));
	SEE(finish(&task));
	start(&task, send_bulk, p.server);
	memset(buffer, 0, BULK);
	SEE(recv(p.client, buffer, BULK, MSG_WAITALL));
	SEE(pattern_matches(buffer, BULK, 0));
	SEE(finish(&task));
}

SCENARIO(a_megabyte_fits_before_anyone_reads, ON_RDMA)
{
	struct pair p = unused_pair();

	for (int round = 0; round < 3; round++) {
		send_pattern(p.client, 0, 1 << 20);
		send_pattern(p.server, 0, 1 << 20);
		SEE(receive_pattern(p.server, 0, 1 << 20));
		SEE(receive_pattern(p.client, 0, 1 << 20));
	}
}

/* Neither side's own buffer is enough: the rest must wait in its peer's. */
SCENARIO(both_write_first_into_the_peers_buffer, ON_RDMA)
{
	in_port_t port;
	int listener = listen_anywhere(&port),
	    fds[2] = { socket(AF_INET, SOCK_STREAM, 0), listener };
	struct sockaddr_in address = address_of(host, port);

	for (int i = 0; i < 2; i++) {
		set_option(fds[i], SOL_SOCKET, SO_SNDBUF, 16384);
		set_option(fds[i], SOL_SOCKET, SO_RCVBUF, 200000);
	}
	CHECK(!connect(fds[0], (struct sockaddr *)&address, sizeof(address)));
	fds[1] = accept(listener, NULL, NULL);
	for (int i = 1; i >= 0; i--)
		send_pattern(fds[i], 0, 200000);
	for (int i = 0; i < 2; i++)
		SEE(receive_pattern(fds[i], 0, 200000));
}

SCENARIO(both_write_first_in_small_pieces, ON_RDMA)
{
	struct pair p = pair();

	for (uint64_t at = 0; at < 300000; at += 30) {
		send_pattern(p.client, at, at + 30);
		send_pattern(p.server, at, at + 30);
	}
	SEE(receive_pattern(p.server, 0, 300000));
	SEE(receive_pattern(p.client, 0, 300000));
}

SCENARIO(a_large_backlog_is_counted_and_peeked_at, ENDS_ON_TCP)
{
	static char buffer[90000];
	struct pair counted = pair(), peeked = pair();

	send_pattern(counted.client, 0, sizeof(buffer));
	send_pattern(peeked.client, 0, sizeof(buffer));
	await_unread(counted.server, sizeof(buffer));
	SEE(read(counted.server, buffer, sizeof(buffer)));
	SEE(recv(peeked.server, buffer, sizeof(buffer), MSG_PEEK | MSG_WAITALL));
	SEE(pattern_matches(buffer, sizeof(buffer), 0));
	send_pattern(peeked.client, sizeof(buffer), 2 * sizeof(buffer));
	SEE(receive_pattern(peeked.server, 0, 2 * sizeof(buffer)));
}

SCENARIO(a_first_write_fits_without_blocking, ENDS_ON_TCP)
{
	struct pair p = unused_pair();

	SEE(send(p.server, "banner", 6, MSG_DONTWAIT));
	SEE_TEXT(read_text(p.client));
}

SCENARIO(full_socket_refuses_then_takes_more, ON_RDMA)
{
	struct pair p = pair();
	uint64_t sent = fill(p.client);

	SEE(events_now(p.client));
	SEE(receive_pattern(p.server, 0, sent) == sent);
	SEE(await(p.client, POLLOUT));
	SEE(ioctl(p.server, FIONBIO, &(int){ 1 }));
	SEE(read_text(p.server));
}

SCENARIO(bulk_before_the_server_looks, ON_RDMA)
{
	struct pair p = unused_pair();
	struct task task;

	start_blocked(&task, send_bulk, p.client);
	usleep(100000);
	SEE(receive_all(p.server));
	SEE(finish(&task));
}

SCENARIO(a_late_server_writes_before_it_reads, ON_RDMA)
{
	struct pair p = unused_pair();
	struct task task;

	start_blocked(&task, send_bulk, p.client);
	usleep(100000);
	put(p.server, "server first");
	SEE_TEXT(read_text(p.client));
	SEE(receive_all(p.server));
	SEE(finish(&task));
}

SCENARIO(sendfile_with_and_without_an_offset, ON_RDMA)
{
	struct pair p = pair();
	static char content[1000000];
	int file = memfd_create("file", 0);
	off_t offset = 0;
	struct task task;

	pattern_fill(content, sizeof(content), 0);
	CHECK(pwrite(file, content, sizeof(content), 0) == sizeof(content));
	start(&task, receive_all, p.client);
	SEE(sendfile(p.server, file, &offset, 300001));
	SEE(offset);
	SEE(lseek(file, offset, SEEK_CUR));
	SEE(sendfile(p.server, file, NULL, 2 * sizeof(content)));
	SEE(sendfile(p.server, file, NULL, 1));
	SEE(lseek(file, 0, SEEK_CUR));
	SEE(sendfile(p.server, 999, NULL, 1));
	SEE(close(p.server));
	SEE(finish(&task));
}

SCENARIO(half_close, ON_RDMA)
{
	struct pair p = pair();

	put(p.client, "question");
	SEE(shutdown(p.client, SHUT_WR));
	SEE(await(p.server, POLLRDHUP));
	SEE(events_now(p.client));
	SEE(send(p.client, "x", 1, MSG_NOSIGNAL));
	SEE_TEXT(recv(p.server, text, 100, MSG_WAITALL));
	SEE_TEXT(read_text(p.server));
	put(p.server, "answer");
	SEE(shutdown(p.server, SHUT_WR));
	SEE(await(p.client, POLLRDHUP));
	SEE(events_now(p.server));
	SEE_TEXT(read_text(p.client));
	SEE_TEXT(read_text(p.client));
}

SCENARIO(half_close_before_any_reply, ON_RDMA)
{
	struct pair p = unused_pair();

	put(p.client, "question");
	SEE(shutdown(p.client, SHUT_WR));
	SEE_TEXT(recv(p.server, text, 100, MSG_WAITALL));
	put(p.server, "answer");
	SEE(close(p.server));
	SEE_TEXT(recv(p.client, text, 100, MSG_WAITALL));
}

SCENARIO(shutdown_wakes_a_reader, ON_RDMA)
{
	struct pair p = pair();
	struct task task;

	start_blocked(&task, read_text, p.client);
	SEE(shutdown(p.client, SHUT_RD));
	SEE(finish(&task));
	SEE(events_now(p.client));
}

static _Atomic int signals;

static void count_signal(int number)
{
	signals++;
}

SCENARIO(writing_to_a_closed_peer, ON_RDMA)
{
	struct pair p = pair();

	handle(SIGPIPE, count_signal, 0);
	put(p.server, "last");
	SEE(close(p.server));
	SEE(await(p.client, POLLRDHUP));
	SEE_TEXT(read_text(p.client));
	SEE_TEXT(read_text(p.client));
	SEE(write(p.client, "x", 1));
	SEE(await(p.client, 0));
	SEE(write(p.client, "x", 1));
	SEE(signals);
	SEE(send(p.client, "x", 1, MSG_NOSIGNAL));
	SEE(signals);
}

SCENARIO(closing_with_unread_data_resets, ON_RDMA)
{
	struct pair p = pair();

	put(p.client, "unwanted");
	await(p.server, POLLIN);
	SEE(close(p.server));
	SEE(await(p.client, 0));
	SEE(read_text(p.client));
	SEE(events_now(p.client));
	SEE(get_option(p.client, SOL_SOCKET, SO_ERROR));
	SEE(send(p.client, "x", 1, MSG_NOSIGNAL));
	SEE(close(p.client));
}

static void set_linger(int fd, int seconds)
{
	struct linger linger = { true, seconds };

	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
}

SCENARIO(linger_zero_resets, ON_RDMA)
{
	struct pair p = pair();

	put(p.client, "arrived");
	await(p.server, POLLIN);
	set_linger(p.client, 0);
	SEE(close(p.client));
	SEE(await(p.server, 0));
	SEE_TEXT(read_text(p.server));
	SEE(get_option(p.server, SOL_SOCKET, SO_ERROR));
	SEE(get_option(p.server, SOL_SOCKET, SO_ERROR));
}

static long close_task(int fd)
{
	return close(fd);
}

SCENARIO(linger_waits_for_the_reader, ON_RDMA)
{
	struct pair p = pair();
	uint64_t sent = fill(p.client);
	struct task task;

	set_linger(p.client, 15);
	start_blocked(&task, close_task, p.client);
	SEE(receive_all(p.server) - sent);
	SEE(finish(&task));
}

SCENARIO(close_leaves_its_data_to_be_read, ON_RDMA)
{
	struct pair p = pair();
	uint64_t sent = fill(p.client);

	SEE(close(p.client));
	SEE(receive_all(p.server) - sent);
}

static long write_bulk(int fd)
{
	static char buffer[4 * BULK];
	ssize_t length = send(fd, buffer, sizeof(buffer), MSG_NOSIGNAL);

	return length < 0 ? -1 : length > 0 && length < (ssize_t)sizeof(buffer);
}

SCENARIO(reset_ends_a_blocked_writer, ON_RDMA)
{
	struct pair p = pair();
	struct task task;

	start_blocked(&task, write_bulk, p.client);
	/* A close that crosses all of the data is no reset, on any network with a delay. */
	await(p.server, POLLIN);
	SEE(close(p.server));
	SEE(finish(&task));
	SEE(write_bulk(p.client));
	SEE(write_bulk(p.client));
}

static void set_timeout(int fd, int name, int milliseconds)
{
	struct timeval timeout = { milliseconds / 1000, milliseconds % 1000 * 1000 };

	CHECK(!setsockopt(fd, SOL_SOCKET, name, &timeout, sizeof(timeout)));
}

SCENARIO(timeouts, ON_RDMA)
{
	struct pair p = pair();
	long result;

	set_timeout(p.client, SO_RCVTIMEO, 20);
	set_timeout(p.client, SO_SNDTIMEO, 20);
	SEE(read_text(p.client));
	put(p.server, "part");
	await(p.client, POLLIN);
	SEE_TEXT(recv(p.client, text, 100, MSG_WAITALL));
	SEE(write_bulk(p.client));
	while ((result = write_bulk(p.client)) == 1)
		continue;
	SEE(result);
}

/* ThreadSanitizer holds signals back from blocked calls, and gives up on cancelled ones. */
#ifndef __SANITIZE_THREAD__
static long interrupt(long (*call)(int fd), int fd, int peer)
{
	struct task task;
	int before = signals;

	start_blocked(&task, call, fd);
	CHECK(!pthread_kill(task.thread, SIGUSR1));
	while (signals == before)
		usleep(100);
	if (peer >= 0)
		put(peer, "restarted");
	return finish(&task);
}

static long poll_task(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, -1);
}

static long epoll_task(int fd)
{
	struct epoll_event event = { EPOLLIN };
	int epoll = epoll_create1(0);

	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	return epoll_wait(epoll, &event, 1, -1);
}

SCENARIO(signals_interrupt_or_restart, ON_RDMA)
{
	struct pair p = pair();

	handle(SIGUSR1, count_signal, 0);
	SEE(interrupt(read_text, p.client, -1));
	handle(SIGUSR1, count_signal, SA_RESTART);
	SEE_TEXT(interrupt(read_text, p.client, p.server));
	SEE(interrupt(poll_task, p.client, -1));
	SEE(interrupt(epoll_task, p.client, -1));
	SEE(interrupt(write_bulk, p.client, -1));
	set_timeout(p.client, SO_RCVTIMEO, PATIENCE_MS);
	SEE(interrupt(read_text, p.client, -1));
}

/* A shutdown wakes the reader for nothing, and the signal meets it on its way back to sleep. */
SCENARIO(no_signal_is_missed_around_a_wake_up, ON_RDMA)
{
	struct pair p = pair();
	struct task task;
	int interrupted = 0;

	handle(SIGUSR1, count_signal, 0);
	handle(SIGUSR2, count_signal, SA_RESTART);
	for (int delay = 0; delay < 60; delay++) {
		start_blocked(&task, read_text, p.client);
		CHECK(!shutdown(p.client, SHUT_WR));
		for (volatile int i = 0; i < delay * delay * 10; i++)
			continue;
		CHECK(!pthread_kill(task.thread, SIGUSR1));
		interrupted += finish(&task) < 0 && errno == EINTR;
	}
	SEE(interrupted);
}

SCENARIO(only_some_handlers_restart, ON_RDMA)
{
	struct pair p = pair();
	struct task task;

	handle(SIGUSR1, count_signal, SA_RESTART);
	handle(SIGUSR2, count_signal, 0);
	SEE_TEXT(interrupt(read_text, p.client, p.server));
	start_blocked(&task, read_text, p.client);
	/* Signals every thread. */
	CHECK(!setgid(getgid()));
	await_sleep(task.id);
	put(p.server, "undisturbed");
	SEE_TEXT(finish(&task));
}

static long read_whole_text(int fd)
{
	return recv(fd, text, 100, MSG_WAITALL);
}

/* Blocks the server in a read that has taken bytes, and moves the connection to TCP under it. */
static void read_across_a_hand_back(struct pair p, struct task *task)
{
	char reply[2];

	put(p.client, "part");
	await_unread(p.server, 4);
	start_blocked(task, read_whole_text, p.server);
	await_unread(p.server, 0);
	set_option(p.client, SOL_SOCKET, SO_RCVLOWAT, sizeof(reply));
	set_option(p.server, SOL_SOCKET, SO_RCVLOWAT, sizeof(reply));
	put(p.server, "ok");
	CHECK(read(p.client, reply, sizeof(reply)) == sizeof(reply));
	await_sleep(task->id);
}

SCENARIO(a_call_goes_on_across_a_hand_back, ENDS_ON_TCP)
{
	struct pair ended = pair(), reset = pair(), signalled = pair();
	struct task task;

	read_across_a_hand_back(ended, &task);
	put(ended.client, " and rest");
	SEE(close(ended.client));
	SEE_TEXT(finish(&task));

	read_across_a_hand_back(reset, &task);
	set_linger(reset.client, 0);
	SEE(close(reset.client));
	SEE_TEXT(finish(&task));
	SEE(read_text(reset.server));

	read_across_a_hand_back(signalled, &task);
	handle(SIGUSR1, count_signal, SA_RESTART);
	while (!tgkill(getpid(), task.id, SIGUSR1))
		usleep(1000);
	SEE_TEXT(finish(&task));
}

static long read_two_messages(int fd)
{
	struct iovec parts[] = { { text, 4 }, { text + 4, 4 } };
	struct mmsghdr messages[] = { { { .msg_iov = parts, 1 } },
				      { { .msg_iov = parts + 1, 1 } } };

	return recvmmsg(fd, messages, 2, 0, NULL);
}

static void reset_between_messages(struct pair p)
{
	struct task task;

	put(p.client, "part");
	await_unread(p.server, 4);
	start_blocked(&task, read_two_messages, p.server);
	await_unread(p.server, 0);
	set_linger(p.client, 0);
	SEE(close(p.client));
	SEE(finish(&task));
	SEE(read_text(p.server));
}

SCENARIO(recvmmsg_leaves_a_reset_for_the_next_call, ON_RDMA)
{
	reset_between_messages(pair());
}

SCENARIO(recvmmsg_leaves_a_reset_after_a_hand_back, ENDS_ON_TCP)
{
	struct pair p = pair();

	set_option(p.server, SOL_SOCKET, SO_RCVLOWAT, 6);
	put(p.client, "one, two");
	await_unread(p.server, 8);
	SEE_TEXT(read_two_messages(p.server));
	reset_between_messages(p);
}

static int handlers_socket;
static sigjmp_buf escape;

static void write_in_handler(int number)
{
	signals += write(handlers_socket, "!", 1) == 1;
}

SCENARIO(a_handler_writes_while_its_thread_reads, ON_RDMA)
{
	struct pair p = pair();
	struct task task;

	handlers_socket = p.server;
	handle(SIGUSR1, write_in_handler, SA_RESTART);
	start_blocked(&task, read_text, p.client);
	CHECK(!pthread_kill(task.thread, SIGUSR1));
	SEE_TEXT(finish(&task));
}

static void jump(int number)
{
	siglongjmp(escape, 1);
}

SCENARIO(longjmp_out_of_a_read, ON_RDMA)
{
	struct pair p = pair();
	timer_t timer;

	handle(SIGUSR1, jump, 0);
	CHECK(!timer_create(CLOCK_MONOTONIC,
			    &(struct sigevent){ .sigev_signo = SIGUSR1, SIGEV_SIGNAL }, &timer));
	/* From before the read begins until after it has gone to sleep. */
	for (volatile long delay = 1000; delay < 4000000; delay += delay / 4) {
		if (!sigsetjmp(escape, true)) {
			timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = delay },
				      NULL);
			read_text(p.client);
		}
	}
	put(p.server, "still here");
	SEE_TEXT(read_text(p.client));
}

/* From glibc 2.41, a send that has moved bytes returns, and the cancellation stays pending. */
static long write_bulk_and_test_cancel(int fd)
{
	write_bulk(fd);
	pthread_testcancel();
	return 0;
}

SCENARIO(cancelling_blocked_threads, ON_RDMA)
{
	long (*const calls[])(int) = { read_text, poll_task, epoll_task,
				       write_bulk_and_test_cancel };
	struct pair p = pair();
	struct task task;
	void *result;

	for (int i = 0; i < 4; i++) {
		start_blocked(&task, calls[i], p.client);
		CHECK(!pthread_cancel(task.thread) && !pthread_join(task.thread, &result));
		SEE(result == PTHREAD_CANCELED);
	}
	put(p.server, "still here");
	SEE_TEXT(read_text(p.client));
}
#endif

SCENARIO(options_and_addresses_are_the_kernels, ON_RDMA)
{
	struct pair p = pair();
	struct sockaddr_in near, far;

	SEE(getsockname(p.client, (struct sockaddr *)&near, &(socklen_t){ sizeof(near) }));
	SEE(getpeername(p.server, (struct sockaddr *)&far, &(socklen_t){ sizeof(far) }));
	SEE(!memcmp(&near, &far, sizeof(near)));
	SEE(connect(p.client, (struct sockaddr *)&far, sizeof(far)));
	SEE(get_option(p.client, SOL_SOCKET, SO_ERROR));
	set_option(p.client, IPPROTO_TCP, TCP_NODELAY, 0);
	set_option(p.client, IPPROTO_TCP, TCP_CORK, 1);
	set_option(p.client, SOL_SOCKET, SO_SNDBUF, 1);
	SEE(get_option(p.client, IPPROTO_TCP, TCP_CORK));
	put(p.client, "corked");
	SEE(close(p.client));
	SEE_TEXT(recv(p.server, text, 100, MSG_WAITALL));
}

SCENARIO(report_15_refused_connect, ON_RDMA)
{
	struct sockaddr_in address = address_of(host, 0);
	int holder = socket(AF_INET, SOCK_STREAM, 0);
	int blocking = socket(AF_INET, SOCK_STREAM, 0);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	CHECK(!bind(holder, (struct sockaddr *)&address, sizeof(address)));
	CHECK(!getsockname(holder, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
	SEE(read_text(fd));
	SEE(connect(blocking, (struct sockaddr *)&address, sizeof(address)));
	SEE(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	SEE(await(fd, POLLOUT));
	SEE(get_option(fd, SOL_SOCKET, SO_ERROR));
	SEE(get_option(fd, SOL_SOCKET, SO_ERROR));
	SEE(send(fd, "x", 1, MSG_NOSIGNAL));
	SEE(close(fd));
}

/* A keepalive fails on loopback by meeting a peer that is no longer there. */
SCENARIO(report_15_close_after_a_failure, ON_RDMA)
{
	struct pair p = pair();

	set_option(p.client, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(p.client, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	set_linger(p.client, 15);
	fill(p.client);
	set_linger(p.server, 0);
	SEE(close(p.server));
	SEE(await(p.client, 0));
	SEE(shutdown(p.client, SHUT_RDWR));
	SEE(close(p.client));
}

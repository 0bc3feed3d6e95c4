/* Duplicates, forks, other programs, and exit. */
#include <spawn.h>
#include <sys/syscall.h>

#include "scenario.h"

static void say_goodbye(int fd)
{
	put(fd, "hello");
	CHECK(read(fd, text, 1) == 1);
	put(fd, "goodbye");
}

SCENARIO(report_13_client_exits_without_closing, ON_RDMA)
{
	pid_t child;
	int fd = with_client(say_goodbye, &child);

	SEE_TEXT(read_text(fd));
	put(fd, "x");
	SEE(await(fd, POLLRDHUP));
	SEE_TEXT(read_text(fd));
	SEE_TEXT(read_text(fd));
	SEE(reap(child));
}

static void send_and_exit(int fd)
{
	send_pattern(fd, 0, BULK);
	_exit(EXIT_SUCCESS);
}

SCENARIO(data_in_flight_at_exit, ON_RDMA)
{
	pid_t child;
	int fd = with_client(send_and_exit, &child);

	SEE(receive_all(fd));
	SEE(reap(child));
}

static int lengths[2];

static void fill_and_exit(int fd)
{
	CHECK(read(fd, text, 1) == 1);
	if (*text == 's')
		set_option(fd, SOL_SOCKET, SO_SNDBUF, 4096);

	uint64_t sent = fill(fd);

	CHECK(write(lengths[1], &sent, sizeof(sent)) == sizeof(sent));
}

SCENARIO(exit_does_not_need_the_reader, ENDS_ON_TCP)
{
	pid_t children[2];
	uint64_t sent[2];
	int fds[2];

	CHECK(!pipe(lengths));
	for (int i = 0; i < 2; i++) {
		fds[i] = with_client(fill_and_exit, &children[i]);
		put(fds[i], i ? "s" : "u");
		CHECK(read(lengths[0], &sent[i], sizeof(*sent)) == sizeof(*sent));
	}
	for (int i = 0; i < 2; i++) {
		SEE(reap(children[i]));
		SEE(receive_all(fds[i]) - sent[i]);
	}
}

static void write_at_once(int fd)
{
	put(fd, "brief");
}

SCENARIO(connect_write_exit, ON_RDMA)
{
	pid_t child;
	int fd = with_client(write_at_once, &child);

	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
	SEE(reap(child));
}

SCENARIO(unused_connections_close_cleanly, ON_RDMA)
{
	struct pair a = unused_pair(), b = unused_pair();

	SEE(close(a.client));
	SEE(read_text(a.server));
	SEE(close(b.server));
	SEE(read_text(b.client));
}

SCENARIO(duplicates_share_the_connection, ON_RDMA)
{
	struct pair p = pair(), other = pair();
	int copies[] = { dup(p.client), fcntl(p.client, F_DUPFD_CLOEXEC, 40),
			 dup3(p.client, 50, O_CLOEXEC), dup2(p.client, other.client) };

	SEE(read_text(other.server));
	SEE(dup2(p.client, p.client) == p.client);
	SEE(dup2(999, p.client));
	set_nonblocking(p.client);
	SEE(close(p.client));
	SEE(write(p.client, "x", 1));
	for (int i = 0; i < 4; i++) {
		SEE(read_text(copies[i]));
		put(copies[i], (char[]){ '0' + i, 0 });
		SEE(close(copies[i]));
	}
	SEE_TEXT(recv(p.server, text, 100, MSG_WAITALL));
}

SCENARIO(other_ways_to_close, ON_RDMA)
{
	struct pair a = pair(), b = pair();
	int ends[2];

	put(a.client, "a");
	SEE(syscall(SYS_close, a.client));
	put(b.client, "b");
	SEE(close_range(b.client, b.client, 0));
	CHECK(!pipe(ends));
	put(ends[1], "pipe");
	SEE_TEXT(read_text(ends[0]));
	SEE_TEXT(recv(a.server, text, 100, MSG_WAITALL));
	SEE_TEXT(recv(b.server, text, 100, MSG_WAITALL));
}

static void exchange_bulk(int fd)
{
	CHECK(!send_bulk(fd) && receive_all(fd) == BULK);
}

static void serve_in_a_child(bool parent_closes_first)
{
	pid_t client, server;
	int fd = with_client(exchange_bulk, &client);

	server = fork();
	if (!server) {
		SEE(receive_all(fd));
		send_pattern(fd, 0, BULK);
		exit(EXIT_SUCCESS);
	}
	if (parent_closes_first)
		CHECK(!close(fd));
	SEE(reap(server));
	if (!parent_closes_first)
		CHECK(!close(fd));
	SEE(reap(client));
}

SCENARIO(fork_after_accept, ON_RDMA)
{
	serve_in_a_child(true);
}

SCENARIO(fork_after_accept_parent_closes_last, ON_RDMA)
{
	serve_in_a_child(false);
}

SCENARIO(fork_after_accept_by_a_parent_on_rdma, ON_RDMA)
{
	struct pair p = pair();

	serve_in_a_child(true);
	put(p.client, "undisturbed");
	SEE_TEXT(read_text(p.server));
}

SCENARIO(idle_children_leave_it_alone, ON_RDMA)
{
	struct pair p = pair();

	CHECK(!fcntl(p.client, F_SETFD, FD_CLOEXEC) && !fcntl(p.server, F_SETFD, FD_CLOEXEC));
	put(p.client, "waiting");
	for (int way = 0; way < 4; way++) {
		pid_t child = fork();

		if (!child && way == 0)
			closefrom(STDERR_FILENO + 1);
		if (!child && way == 1)
			execlp("true", "true", NULL);
		if (!child && way == 2)
			raise(SIGKILL);
		if (!child)
			exit(EXIT_SUCCESS);
		SEE(reap(child));
	}
	SEE_TEXT(read_text(p.server));
	put(p.server, "last");
	SEE(close(p.server));
	SEE_TEXT(recv(p.client, text, 100, MSG_WAITALL));
}

SCENARIO(a_failed_exec_changes_nothing, ENDS_ON_TCP)
{
	struct pair p = pair();

	CHECK(!fcntl(p.client, F_SETFD, FD_CLOEXEC) && !fcntl(p.server, F_SETFD, FD_CLOEXEC));
	put(p.client, "before");
	SEE(execl("/nonexistent", "nonexistent", NULL));
	put(p.client, " and after");
	SEE_TEXT(recv(p.server, text, 16, MSG_WAITALL));
	put(p.server, "reply");
	SEE_TEXT(read_text(p.client));
}

SCENARIO(parent_and_child_take_turns, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_client(exchange_bulk, &client);

	SEE(receive_pattern(fd, 0, 1000001));
	child = fork();
	if (!child)
		exit(receive_pattern(fd, 1000001, 3000000) != 3000000);
	SEE(reap(child));
	SEE(receive_pattern(fd, 3000000, UINT64_MAX));
	SEE(send_bulk(fd));
	SEE(reap(client));
}

static void stream_after_a_word(int fd)
{
	CHECK(read(fd, text, 1) == 1);
	for (uint64_t at = 0; at < 20000; at += 10)
		send_pattern(fd, at, at + 10);
}

/* Each arrival makes work for a reader's process, right up to its end. */
SCENARIO(a_reading_child_exits_amid_arrivals, ENDS_ON_TCP)
{
	for (int round = 0; round < 10; round++) {
		pid_t client, child;
		int fd = with_client(stream_after_a_word, &client);

		put(fd, "x");
		CHECK(receive_pattern(fd, 0, 1) == 1);
		child = fork();
		if (!child)
			exit(receive_pattern(fd, 1, 2) != 2);
		CHECK(!reap(child));
		SEE(receive_pattern(fd, 2, UINT64_MAX));
		CHECK(!reap(client) && !close(fd));
	}
}

static void read_while_a_child_writes(int fd)
{
	CHECK(receive_pattern(fd, 0, 1) == 1);

	pid_t child = fork();

	if (!child)
		exit(send_bulk(fd));
	CHECK(receive_pattern(fd, 1, UINT64_MAX) == BULK && !reap(child));
}

SCENARIO(parent_reads_while_child_writes, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_client(read_while_a_child_writes, &child);
	struct task task;

	start(&task, send_bulk, fd);
	SEE(receive_all(fd));
	SEE(finish(&task));
	SEE(reap(child));
}

SCENARIO(child_reads_what_a_departed_peer_left, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_client(say_goodbye, &client);

	SEE_TEXT(read(fd, text, 2));
	put(fd, "x");
	SEE(reap(client));
	child = fork();
	if (!child) {
		SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
		exit(EXIT_SUCCESS);
	}
	SEE(reap(child));
	SEE_TEXT(read_text(fd));
}

static void exchange_after_the_parent_has_gone(int fd)
{
	int parent[2];

	CHECK(!pipe(parent) && read(fd, text, 1) == 1);
	send_pattern(fd, 0, 50000);
	if (fork())
		return;
	CHECK(!close(parent[1]) && !read(parent[0], text, 1));
	CHECK(receive_pattern(fd, 0, 1000) == 1000);
	send_pattern(fd, 50000, 900000);
}

SCENARIO(child_goes_on_after_its_parent_exits, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_client(exchange_after_the_parent_has_gone, &child);

	put(fd, "x");
	send_pattern(fd, 0, 1000);
	SEE(reap(child));
	SEE(receive_all(fd));
}

static void talk_to_cat(int fd)
{
	put(fd, "header, body");
	CHECK(recv(fd, text, 6, MSG_WAITALL) == 6);
	put(fd, ", more");
	CHECK(!shutdown(fd, SHUT_WR) && recv(fd, text + 6, 100, MSG_WAITALL) > 0);
	printf("  cat said: %s\n", text);
}

SCENARIO(exec_as_inetd_does, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_client(talk_to_cat, &client);

	SEE_TEXT(read(fd, text, 6));
	child = fork();
	if (!child) {
		CHECK(dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0);
		execle("/bin/cat", "cat", NULL, (char *[]){ NULL });
	}
	CHECK(!close(fd));
	SEE(reap(child) + reap(client));
}

SCENARIO(spawned_shell_inherits, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_client(talk_to_cat, &client);

	SEE_TEXT(read(fd, text, 6));
	CHECK(dup2(fd, 9) == 9 && !close(fd));
	CHECK(!posix_spawnp(&child, "sh", NULL, NULL, (char *[]){ "sh", "-c", "cat <&9 >&9", NULL },
			    environ));
	CHECK(!close(9));
	SEE(reap(child) + reap(client));
}

SCENARIO(passed_to_another_descriptor_table, ENDS_ON_TCP)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ text, 1 }, 1, &control, sizeof(control)
	};
	struct pair p = pair();
	int ends[2], fd;

	put(p.client, "unread");
	put(p.server, "sent, ");
	memcpy(CMSG_DATA(&control.header), &p.server, sizeof(int));
	CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && sendmsg(ends[0], &message, 0) == 1);
	CHECK(!close(p.server) && recvmsg(ends[1], &message, 0) == 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(int));
	SEE_TEXT(read_text(fd));
	put(fd, "and more");
	SEE(close(fd));
	SEE_TEXT(recv(p.client, text, 100, MSG_WAITALL));
}

SCENARIO(stdio_on_a_socket, ENDS_ON_TCP)
{
	struct pair p = pair();

	put(p.client, "a line\n");

	FILE *file = fdopen(p.server, "r+");

	CHECK(file && fgets(text, sizeof(text), file));
	SEE(fprintf(file, "got %.6s", text));
	SEE(fclose(file));
	SEE_TEXT(recv(p.client, text, 100, MSG_WAITALL));
}

SCENARIO(splice_low_water_and_urgent_data, ENDS_ON_TCP)
{
	struct pair a = pair(), b = pair(), c = pair();
	int ends[2];

	CHECK(!pipe(ends));
	put(a.client, "spliced");
	SEE(splice(a.server, NULL, ends[1], NULL, 100, 0));
	SEE_TEXT(read_text(ends[0]));
	set_option(b.server, SOL_SOCKET, SO_RCVLOWAT, 4);
	put(b.client, "ab");
	await_unread(b.server, 2);
	SEE(events_now(b.server));
	SEE(send(c.client, "!", 1, MSG_OOB));
	SEE(await(c.server, POLLPRI));
	SEE_TEXT(recv(c.server, text, 1, MSG_OOB));
}

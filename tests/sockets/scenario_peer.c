/* A peer that is killed, is stopped, or runs out of threads. */
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "scenario.h"

enum {
	MEGABYTE = 1000000
};

/* Sees that the connection is in use, and so on RDMA, at both ends. */
static void greet(int fd)
{
	char byte;

	put(fd, "x");
	CHECK(read(fd, &byte, 1) == 1);
}

static int with_greeted_client(void (*client)(int fd), pid_t *child)
{
	int fd = with_client(client, child);

	greet(fd);
	return fd;
}

static void await_stop(pid_t child)
{
	CHECK(waitpid(child, NULL, WUNTRACED) == child);
}

static void answer_and_die(int fd)
{
	greet(fd);
	put(fd, "last words");
	raise(SIGKILL);
}

SCENARIO(killed_with_nothing_unread, ON_RDMA)
{
	pid_t child;
	int fd = with_greeted_client(answer_and_die, &child);

	SEE(await(fd, POLLRDHUP));
	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
	SEE(read_text(fd));
	SEE(reap(child));
}

static struct death {
	uint64_t length;
	uint64_t piece;
	bool greets;
	bool closes;
} death;

static void write_and_die(int fd)
{
	if (death.greets)
		greet(fd);
	for (uint64_t at = 0; at < death.length; at += death.piece)
		send_pattern(fd, at, at + death.piece);
	CHECK(!death.closes || !close(fd));
	raise(SIGTERM);
}

SCENARIO(killed_writers_lose_nothing, ENDS_ON_TCP)
{
	static const struct death deaths[] = {
		{ MEGABYTE, MEGABYTE, true, true },
		{ MEGABYTE, MEGABYTE, true },
		{ 60000, 60000, true },
		{ 3000, 3, true },
		{ 3000, 3000 },
		{ MEGABYTE, MEGABYTE },
	};

	for (size_t i = 0; i < sizeof(deaths) / sizeof(*deaths); i++) {
		pid_t child;
		int fd;

		death = deaths[i];
		fd = (death.greets ? with_greeted_client : with_client)(write_and_die, &child);
		SEE(reap(child));
		SEE(receive_all(fd));
	}
}

static _Atomic uint64_t *accepted;

static void write_for_ever(int fd)
{
	greet(fd);
	for (;;) {
		send_pattern(fd, *accepted, *accepted + death.piece);
		*accepted += death.piece;
	}
}

SCENARIO(a_kill_at_any_moment_loses_nothing, ENDS_ON_TCP)
{
	accepted = mmap(NULL, sizeof(*accepted), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	CHECK(accepted != MAP_FAILED);
	for (uint64_t round = 0; round < 24; round++) {
		pid_t child;
		uint64_t at = 0;
		int fd;

		/* On a busy machine all the rounds take longer than one hang may. */
		alarm(PATIENCE_MS / 1000);
		*accepted = 0;
		death.piece = 7 << round % 8 * 2;
		fd = with_greeted_client(write_for_ever, &child);
		/* The reader stalls now and then, so the kill finds the writer in every state. */
		for (uint64_t step = 0; step <= round % 3; step++) {
			at = receive_pattern(fd, at, at + 30 * death.piece + round);
			usleep(round * 400);
		}
		CHECK(!kill(child, SIGKILL));
		at = receive_pattern(fd, at, UINT64_MAX);
		CHECK(reap(child) == -SIGKILL && !close(fd));
		SEE(at >= *accepted && at <= *accepted + death.piece);
	}
}

static void stop_then_read(int fd)
{
	greet(fd);
	raise(SIGSTOP);
	SEE(receive_all(fd));
}

static void read_to_the_end(int fd)
{
	SEE(receive_all(fd));
}

/* Runs the server in a process of its own, which ends before its client is continued. */
static void serve_in_child(void (*client)(int fd), void (*server)(int fd, pid_t client))
{
	int ends[2];
	pid_t child, grandchild;

	CHECK(!pipe(ends));
	child = fork();
	if (!child) {
		int fd = with_client(client, &grandchild);

		CHECK(write(ends[1], &grandchild, sizeof(grandchild)) == sizeof(grandchild));
		server(fd, grandchild);
		exit(EXIT_SUCCESS);
	}
	CHECK(read(ends[0], &grandchild, sizeof(grandchild)) == sizeof(grandchild));
	int status = reap(child);

	kill(grandchild, SIGCONT);
	CHECK(!close(ends[1]) && !read(ends[0], text, 1));
	SEE(status);
}

static void speak_first_and_die(int fd, pid_t client)
{
	send_pattern(fd, 0, 3000);
	raise(SIGKILL);
}

SCENARIO(a_server_is_killed_after_its_first_write, ENDS_ON_TCP)
{
	serve_in_child(read_to_the_end, speak_first_and_die);
}

static void write_to_the_stopped(int fd, pid_t client)
{
	greet(fd);
	await_stop(client);
	send_pattern(fd, 0, MEGABYTE);
}

static void write_to_the_stopped_and_die(int fd, pid_t client)
{
	write_to_the_stopped(fd, client);
	raise(SIGKILL);
}

SCENARIO(a_stopped_reader_outlives_its_writer, ENDS_ON_TCP)
{
	serve_in_child(stop_then_read, write_to_the_stopped_and_die);
	serve_in_child(stop_then_read, write_to_the_stopped);
}

static void ignore_input(int fd)
{
	greet(fd);
	pause();
}

SCENARIO(killed_with_much_unread, ON_RDMA)
{
	pid_t child;
	int fd = with_greeted_client(ignore_input, &child);

	fill(fd);
	CHECK(!kill(child, SIGKILL));
	SEE(reap(child));
	SEE(read_text(fd));
}

static void read_a_bulk_and_stop(int fd)
{
	greet(fd);
	receive_pattern(fd, 0, BULK);
	greet(fd);
	raise(SIGSTOP);
}

/* After so much, RDMA holds more than at first. */
SCENARIO(killed_with_much_unread_after_a_bulk, ON_RDMA)
{
	pid_t child;
	int fd = with_greeted_client(read_a_bulk_and_stop, &child);

	send_pattern(fd, 0, BULK);
	greet(fd);
	await_stop(child);
	send_pattern(fd, 0, MEGABYTE / 2);
	CHECK(!kill(child, SIGKILL));
	SEE(reap(child));
	SEE(read_text(fd));
}

static void write_between_stops(int fd)
{
	greet(fd);
	send_pattern(fd, 0, MEGABYTE);
	raise(SIGSTOP);
	send_pattern(fd, MEGABYTE, 2 * MEGABYTE);
	CHECK(!shutdown(fd, SHUT_WR));
	raise(SIGSTOP);
}

SCENARIO(a_stopped_writers_bytes_arrive, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_greeted_client(write_between_stops, &child);

	await_stop(child);
	SEE(receive_pattern(fd, 0, 900001));
	CHECK(!kill(child, SIGCONT));
	await_stop(child);
	SEE(receive_pattern(fd, 900001, UINT64_MAX));
	CHECK(!kill(child, SIGCONT));
	SEE(reap(child));
}

static void stop_between_words(int fd)
{
	greet(fd);
	put(fd, "before, ");
	raise(SIGSTOP);
	put(fd, "after");
	CHECK(!shutdown(fd, SHUT_WR));
	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
}

static int run_true(void)
{
	pid_t child = fork();

	if (!child)
		execlp("true", "true", NULL);
	return reap(child);
}

SCENARIO(programs_start_beside_a_stopped_peer, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_greeted_client(stop_between_words, &child);
	char words[100] = "";

	await_stop(child);
	SEE(system("true")); // NOLINT(cert-env33-c): the call under test
	SEE(run_true());
	CHECK(!kill(child, SIGCONT));
	CHECK(recv(fd, words, sizeof(words) - 1, MSG_WAITALL) > 0);
	put(fd, words);
	CHECK(!close(fd));
	SEE(reap(child));
}

SCENARIO(an_heir_reads_from_a_peer_that_was_stopped, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_greeted_client(stop_between_words, &client);

	await_stop(client);
	CHECK(dup2(fd, 9) == 9 && !close(fd));
	CHECK(!posix_spawnp(&child, "sh", NULL, NULL, (char *[]){ "sh", "-c", "cat <&9 >&9", NULL },
			    environ));
	CHECK(!close(9));
	await_sleep(child);
	CHECK(!kill(client, SIGCONT));
	SEE(reap(child) + reap(client));
}

SCENARIO(a_program_starts_beside_a_killed_peer, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_greeted_client(answer_and_die, &child);

	await(fd, POLLRDHUP);
	SEE(run_true());
	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
	SEE(reap(child));
}

SCENARIO(stdio_and_splice_read_what_a_killed_peer_left, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_greeted_client(answer_and_die, &child), ends[2];
	FILE *file;

	SEE(reap(child));
	await(fd, POLLRDHUP);
	CHECK(!pipe(ends));
	SEE(splice(fd, NULL, ends[1], NULL, 5, 0));
	SEE_TEXT(read_text(ends[0]));
	CHECK((file = fdopen(fd, "r")));
	SEE(fileno(file) == fd);
	SEE_TEXT(fread(text, 1, 100, file));
	SEE(feof(file) && !ferror(file));
	SEE(splice(fd, NULL, ends[1], NULL, 5, 0));
	SEE(fclose(file));
	SEE(fcntl(fd, F_GETFD));
}

SCENARIO(stdio_and_splice_do_without_a_stopped_peer, ENDS_ON_TCP)
{
	pid_t child;
	int fd = with_greeted_client(stop_between_words, &child), ends[2];
	FILE *file;

	await_stop(child);
	CHECK(!pipe(ends) && (file = fdopen(dup(fd), "w")));
	SEE(splice(fd, NULL, ends[1], NULL, 100, 0));
	SEE(splice(ends[0], NULL, fd, NULL, 100, 0));
	SEE(fprintf(file, "by stdio"));
	SEE(fclose(file));
	CHECK(!kill(child, SIGCONT));
	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
	CHECK(!close(fd));
	SEE(reap(child));
}

static void answer_twice_and_die(int fd)
{
	greet(fd);
	put(fd, "before the fork, ");
	greet(fd);
	put(fd, " and after");
	raise(SIGKILL);
}

SCENARIO(a_child_reads_what_a_killed_peer_left, ENDS_ON_TCP)
{
	pid_t client, child;
	int fd = with_greeted_client(answer_twice_and_die, &client), go[2];

	await_unread(fd, 18);
	CHECK(!pipe(go));
	child = fork();
	if (!child) {
		CHECK(read(go[0], text, 1) == 1);
		SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
		exit(EXIT_SUCCESS);
	}
	put(fd, "x");
	await(fd, POLLRDHUP);
	put(go[1], "x");
	CHECK(!reap(child));
	SEE(reap(client));
}

static void write_and_return(int fd)
{
	greet(fd);
	send_pattern(fd, 0, MEGABYTE);
}

SCENARIO(stdio_reads_the_backlog_of_a_departed_peer, ENDS_ON_TCP)
{
	static char content[MEGABYTE + 1];
	pid_t child;
	int fd = with_greeted_client(write_and_return, &child);
	FILE *file;

	SEE(reap(child));
	CHECK((file = fdopen(fd, "r")));
	SEE(fread(content, 1, sizeof(content), file));
	SEE(pattern_matches(content, MEGABYTE, 0));
	SEE(fclose(file));
}

/* ThreadSanitizer has a thread of its own, which keeps any process alive. */
#ifndef __SANITIZE_THREAD__
static void end_main_thread(int fd)
{
	greet(fd);
	pthread_exit(NULL);
}

static long answer(int fd)
{
	char byte;

	CHECK(read(fd, &byte, 1) == 1);
	put(fd, "from the last thread");
	return 0;
}

static void leave_to_another_thread(int fd)
{
	static struct task task;

	greet(fd);
	start(&task, answer, fd);
	pthread_exit(NULL);
}

SCENARIO(the_last_thread_ends_the_process, ON_RDMA)
{
	pid_t child;
	int fd = with_greeted_client(end_main_thread, &child);

	SEE(read_text(fd));
	SEE(reap(child));
	fd = with_greeted_client(leave_to_another_thread, &child);
	SEE(poll(&(struct pollfd){ fd, POLLIN }, 1, 100));
	put(fd, "x");
	SEE_TEXT(recv(fd, text, 100, MSG_WAITALL));
	SEE(reap(child));
}
#endif

/* Descriptors that are closed wholesale, or where no hook sees it. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "scenario.h"

static int close_by_syscall(int fd)
{
	return syscall(SYS_close_range, fd, fd, 0);
}

/* As a system call in assembly would. */
static int close_unseen(int fd)
{
	int (*libcs_close)(int) = dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "close");

	return libcs_close(fd);
}

/* Closes the socket, and gives its number to a file that holds "old". */
static void replace_by_file(int fd, int (*close_it)(int fd))
{
	int file;

	CHECK(!close_it(fd));
	/* Another thread may have the number for a moment. */
	while ((file = memfd_create("file", 0)) != fd)
		CHECK(file >= 0 && (file < fd || !close(file)));
	CHECK(pwrite(fd, "old", 3, 0) == 3);
}

static void use_as_files(int (*close_it)(int fd))
{
	struct pair written = pair(), read = pair(), polled = pair(), copied = pair();

	replace_by_file(written.client, close_it);
	put(written.client, "for the file");
	SEE_TEXT(pread(written.client, text, 100, 0));
	SEE(read_text(written.server));

	replace_by_file(read.client, close_it);
	SEE_TEXT(read_text(read.client));

	replace_by_file(polled.client, close_it);
	SEE(await(polled.client, POLLIN));

	int copy = dup(copied.client);

	replace_by_file(copied.client, close_it);
	put(copy, "by the duplicate");
	SEE(close(copy));
	SEE_TEXT(recv(copied.server, text, 100, MSG_WAITALL));
	SEE_TEXT(read_text(copied.client));
}

SCENARIO(a_file_gets_the_number_after_close_range, ON_RDMA)
{
	use_as_files(close_by_syscall);
}

SCENARIO(a_file_gets_the_number_after_an_unseen_close, ON_RDMA)
{
	use_as_files(close_unseen);
}

SCENARIO(a_file_gets_the_number_of_a_socket_on_tcp, ENDS_ON_TCP)
{
	struct pair p = pair();

	set_option(p.client, SOL_SOCKET, SO_RCVLOWAT, 2);
	replace_by_file(p.client, close_unseen);
	SEE_TEXT(read_text(p.client));
}

SCENARIO(calls_made_by_number, ON_RDMA)
{
	struct pair p = pair(), other = pair();

	SEE(syscall(SYS_dup3, p.client, other.client, 0) == other.client);
	SEE(read_text(other.server));
	SEE(syscall(SYS_write, other.client, "raw", 3));
	SEE_TEXT(syscall(SYS_read, p.server, text, 100));
	SEE(syscall(SYS_shutdown, p.client, SHUT_WR));
	SEE(read_text(p.server));
}

static void carry_on(struct pair p)
{
	struct pair later = pair();
	struct task task;

	start(&task, send_bulk, p.client);
	SEE(receive_all(p.server));
	SEE(finish(&task));
	put(later.client, "a new connection");
	SEE_TEXT(read_text(later.server));
}

SCENARIO(closing_all_others_one_by_one, ON_RDMA)
{
	struct pair p = pair();

	for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
		if (fd != p.client && fd != p.server)
			close(fd);
	carry_on(p);
}

SCENARIO(closing_all_others_at_once, ON_RDMA)
{
	struct pair p = pair();

	closefrom((p.client > p.server ? p.client : p.server) + 1);
	carry_on(p);
}

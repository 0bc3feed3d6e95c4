/* `weft doctor` tries each thing that weft needs, and says how to mend what fails. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/reach.h"
#include "ipc/advice.h"
#include "ipc/descriptor_budget.h"
#include "ipc/message.h"

enum {
	ENOUGH_DESCRIPTORS = 1024
};

/* Returns NULL if all is well, or else the advice. */
typedef char *check_function(void);

static char *check_kernel(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int process = pidfd_open(getpid(), 0);
	const char *missing = NULL;

	if (process < 0)
		missing = "pidfd_open";
	else if (madvise(page, 1, MADV_WIPEONFORK))
		missing = "MADV_WIPEONFORK";
	close(process);
	munmap(page, 1);
	return missing ? g_strdup_printf("%s fails; weft needs Linux 5.3 or later, and a seccomp "
					 "profile that allows it",
					 missing)
		       : NULL;
}

/* As a peer does: another process seeks and writes. Returns 0 or a negative errno. */
static int write_from_a_child(int memory, volatile char *target)
{
	pid_t child = fork();
	int status;

	if (!child) {
		bool done = lseek(memory, (uintptr_t)target, SEEK_SET) >= 0 &&
			    write(memory, "w", 1) == 1;

		_exit(done ? 0 : errno);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return -errno;
	return *target == 'w' ? 0 : -(WEXITSTATUS(status) ?: EIO);
}

static char *check_mem_fd(void)
{
	static volatile char target;
	int memory = open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	int err = memory < 0 ? -errno : write_from_a_child(memory, &target);

	close(memory);
	return err ? g_strdup_printf("cannot use /proc/thread-self/mem (%s): %s", g_strerror(-err),
				     advice_on_mem_fd(err))
		   : NULL;
}

static char *check_libibverbs(void)
{
	if (dlopen("libibverbs.so.1", RTLD_LAZY))
		return NULL;
	return g_strdup_printf("%s; programs link against it, so install rdma-core's (on Debian: "
			       "apt-get install libibverbs1)",
			       dlerror());
}

/* The daemon raises its limit to the hard one. */
static rlim_t descriptor_limit(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_max;
}

static char *describe_descriptors(void)
{
	rlim_t fixed = DESCRIPTORS_RESERVED + DESCRIPTORS_OF_DAEMON;
	rlim_t limit = descriptor_limit();

	return g_strdup_printf("the limit on descriptors (%lu, enough for %lu programs at a time)",
			       limit, (MAX(limit, fixed) - fixed) / DESCRIPTORS_PER_PROGRAM);
}

static char *check_descriptors(void)
{
	if (descriptor_limit() >= ENOUGH_DESCRIPTORS)
		return NULL;
	return g_strdup_printf("raise `ulimit -Hn` to %d or more", ENOUGH_DESCRIPTORS);
}

static char *check_file_size(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_FSIZE, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		return NULL;
	return g_strdup_printf("it is %lu KiB, and bounds the shared memory that holds the queues; "
			       "run `ulimit -f unlimited`",
			       limit.rlim_cur >> 10);
}

static char *try_fabric(char *net)
{
	g_autofree char *self = installed_path("bin/weft");
	char *state = "/sys/class/infiniband/weft0/ports/1/state";
	char *command[] = { self, "run", "--private", "--net", net, "--", "cat", state, NULL };
	g_autoptr(GError) error = NULL;
	g_autofree char *output = NULL;
	g_autofree char *errors = NULL;

	if (!g_spawn_sync(NULL, command, NULL, 0, NULL, NULL, &output, &errors, NULL, &error))
		return g_strdup(error->message);
	if (strstr(output, "ACTIVE"))
		return NULL;
	g_strchomp(errors);
	if (!*errors)
		return g_strdup("its port did not come up; `weft run -- weft events` may say why");
	return g_strdup(errors + (g_str_has_prefix(errors, "weft: ") ? strlen("weft: ") : 0));
}

static char *check_fabric(void)
{
	return try_fabric("shared");
}

static char *check_program(const char *name)
{
	g_autofree char *path = g_find_program_in_path(name);

	return path ? reach_obstacle(path) : g_strdup("there is no such program on the PATH");
}

/* Takes over the advice. `verdict` is the word for the line if there is any. */
static bool report(const char *subject, const char *verdict, char *advice)
{
	g_autofree char *line = g_strjoin(": ", subject, advice, NULL);
	g_autofree char *safe = printable(line);
	bool well = !advice;

	printf("%-6s  %s\n", well ? "ok" : verdict, safe);
	fflush(stdout); /* the next check may fork, or take a while */
	g_free(advice);
	return well;
}

static int run(int count, char **programs)
{
	g_autofree char *descriptors = describe_descriptors();
	const struct {
		const char *subject;
		check_function *check;
	} checks[] = {
		{ "the kernel", check_kernel },
		{ "access to memory by /proc", check_mem_fd },
		{ "libibverbs", check_libibverbs },
		{ descriptors, check_descriptors },
		{ "the limit on file size", check_file_size },
		{ "a private fabric", check_fabric },
	};
	bool well = true;

	for (size_t i = 0; i < G_N_ELEMENTS(checks); i++)
		well &= report(checks[i].subject, "FAILED", checks[i].check());
	/* weft works without it, so the lack is no failure. */
	report("--net own", "note", try_fabric("own"));
	for (; *programs; programs++)
		well &= report(*programs, "FAILED", check_program(*programs));
	return well ? 0 : EXIT_FAILURE;
}

COMMAND(doctor, .order = 100, .usage = "[PROGRAM...]",
	.summary = "check that this machine can run weft, and say how to mend it",
	.details =
		"Each PROGRAM is checked for what would keep weft's library out of it: static\n"
		"linking, setuid, setgid and file capabilities. The status is 1 if a check fails.\n"
		"If only --net own is impossible, a note says how to allow it, and the status is 0.",
	.examples = "weft doctor\n"
		    "weft doctor ./my-test ib_send_lat\n",
	.takes_operands = true, .run = run);

/* `weft doctor` tries each thing that weft needs, and says how to mend what fails. */
#include <dlfcn.h>
#include <elf.h>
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
	int process = pidfd_open(getpid(), 0);

	if (process < 0)
		return g_strdup_printf("pidfd_open fails (%s): %s", g_strerror(errno),
				       advice_on_pidfd(-errno));
	close(process);

	int memory = memfd_create("weft-doctor", MFD_CLOEXEC);

	if (memory < 0)
		return g_strdup_printf("memfd_create fails (%s): %s", g_strerror(errno),
				       advice_on_shared_memory(-errno));
	close(memory);
	return NULL;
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

/* Runs src/doctor on a new fabric with this option. Its first complaint is the cause. */
static char *try_fabric(char *option)
{
	g_autofree char *self = installed_path("bin/weft");
	g_autofree char *traffic = installed_path("libexec/weft/weft-doctor");
	char *command[] = { self, "run", "--private", option, "--", traffic, NULL };
	/* GLib would close descriptors by a call that some sandboxes refuse. */
	GSpawnFlags flags = G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_LEAVE_DESCRIPTORS_OPEN;
	g_autoptr(GError) error = NULL;
	g_autofree char *errors = NULL;
	int status;

	if (!g_spawn_sync(NULL, command, NULL, flags, NULL, NULL, NULL, &errors, &status, &error))
		return g_strdup(error->message);
	if (!status)
		return NULL;
	if (!*errors)
		return g_strdup_printf("its test program was ended: %s",
				       g_strsignal(WTERMSIG(status)));
	*strchrnul(errors, '\n') = '\0';
	return g_strdup(errors + (g_str_has_prefix(errors, "weft: ") ? strlen("weft: ") : 0));
}

/* Programs move data themselves where they can, and else the daemon does: both must work. */
static char *check_fabric(void)
{
	return try_fabric("--net=shared") ?: try_fabric("--no-shortcut");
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

static char *why_not_found(const char *name)
{
	if (!strchr(name, '/'))
		return g_strdup("there is no such program on the PATH");
	return g_strdup(access(name, F_OK) ? g_strerror(errno) : "it is not an executable file");
}

/* What a script runs cannot be known from here, so "ok" would promise too much. */
static char *script_caveat(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char magic[SELFMAG];

	if (fd < 0)
		return NULL;

	bool compiled = read(fd, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);

	close(fd);
	return compiled ? NULL
			: g_strdup("a script is not checked; name the programs that it runs");
}

static bool report_program(const char *name)
{
	g_autofree char *path = g_find_program_in_path(name);
	char *obstacle =
		path ? reach_obstacle(path) ?: reach_inner_obstacle(path) : why_not_found(name);

	if (obstacle)
		return report(name, "FAILED", obstacle);
	report(name, "note", script_caveat(path) ?: reach_caveat(path));
	return true;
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
	report("--net own", "note", try_fabric("--net=own"));
	for (; *programs; programs++)
		well &= report_program(*programs);
	return well ? 0 : EXIT_FAILURE;
}

COMMAND(doctor, .order = 100, .usage = "[PROGRAM...]",
	.summary = "check that this machine can run weft, and say how to mend it",
	.details =
		"It starts a private fabric, opens its device and moves data between two processes.\n"
		"Each PROGRAM is checked for what would keep weft's library out of it: static\n"
		"linking, libibverbs.a, musl, Go's own system calls, setuid, setgid and file\n"
		"capabilities. The status is 1 if a check fails.\n"
		"If only --net own is impossible, a note says how to allow it, and the status is 0.",
	.examples = "weft doctor\n"
		    "weft doctor ./my-test ib_send_lat\n",
	.takes_operands = true, .run = run);

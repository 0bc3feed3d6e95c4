#include "cli/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/belonging.h"
#include "cli/command.h"
#include "cli/namespaces.h"
#include "cli/places.h"
#include "cli/reach.h"
#include "cli/ssh.h"
#include "ipc/environment.h"

enum {
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
	HIGH_FD = 512, /* out of the way of shells' redirections and of socket activation */
};

/* The new environment is never freed, since its strings stay in use after any setenv(). */
static void apply(const struct settings *settings)
{
	size_t room = environment_room(environ, settings);

	if (room)
		environ = environment_apply(environ, settings, g_malloc(room));
}

void program_preload(const char *library)
{
	g_autofree char *directory = installed_path("lib/weft");
	g_autofree char *path = g_build_filename(directory, library, NULL);
	struct settings settings = { 0 };

	if (access(path, R_OK))
		fail("%s: %s", path, g_strerror(errno));
	if (strpbrk(path, ":;$"))
		fail("the dynamic loader cannot take the path %s; move weft to one without : ; or $",
		     path);
	settings_add_library(&settings, path);
	apply(&settings);
}

struct membership program_join(const char *host)
{
	program_preload("libweft-preload.so");

	const char *inherited_host = place_selected()->enclosing ? g_getenv(ENV_HOST) : NULL;
	struct membership membership = membership_join(host ?: inherited_host, false);
	g_autofree char *obstacle =
		membership.own_network ? namespaces_enter(membership.host) : NULL;

	if (obstacle) {
		membership_leave(&membership);
		fail("%s", obstacle);
	}
	belonging_prepare(&membership, host);
	return membership;
}

void program_place(const char *host)
{
	const struct place *place = place_selected();
	void (*adopt)(void) = dlsym(RTLD_DEFAULT, "weft_adopt_environment");
	struct settings settings = { 0 };

	g_setenv(ENV_FABRIC, place->name, true);
	g_setenv(ENV_FABRIC_DIR, place->directory, true);
	g_setenv(ENV_HOST, host, true);
	g_unsetenv(ENV_OFF);
	settings_add_middleware(&settings);
	apply(&settings);
	/* Under another run this process has the library, which would undo all that. */
	if (adopt)
		adopt();
}

/* Has PATH lead to the program of that name in a directory of this installation. */
static void put_on_path(const char *relative, const char *name)
{
	g_autofree char *directory = installed_path(relative);
	g_autofree char *ours = g_build_filename(directory, name, NULL);
	g_autofree char *found = g_find_program_in_path(name);
	const char *old = g_getenv("PATH");
	g_autofree char *path = g_strconcat(directory, ":", old ? old : "/usr/bin:/bin", NULL);

	if (g_strcmp0(found, ours))
		g_setenv("PATH", path, true);
}

/* It is run all the same: it may be a launcher, whose children the library does reach. */
static void warn_if_out_of_reach(const char *program)
{
	g_autofree char *path = g_find_program_in_path(program);
	g_autofree char *obstacle = path ? reach_obstacle(path) : NULL;

	if (obstacle)
		warn_user("%s", obstacle);
}

static _Noreturn void execute(char **argv)
{
	execvp(argv[0], argv);

	int cause = errno;

	warn_user("%s: %s", argv[0],
		  cause == ENOENT && !strchr(argv[0], '/') ? "command not found"
							   : g_strerror(cause));
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

void program_become(char **argv)
{
	warn_if_out_of_reach(argv[0]);
	execute(argv);
}

void program_prepare(char **argv)
{
	put_on_path("bin", "weft");
	put_on_path(SSH_DIRECTORY, "ssh");
	warn_if_out_of_reach(argv[0]);
	fflush(NULL);
}

void program_execute(char **argv, const struct membership *membership, pid_t parent)
{
	/* SIGKILL cannot be passed on in any other way. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_WEFT);
	if (!belonging_enter(membership))
		_exit(EXIT_WEFT);
	fcntl(membership->hold, F_DUPFD, MIN(HIGH_FD, sysconf(_SC_OPEN_MAX) / 2));
	execute(argv);
}

static bool asks_to_end(int number)
{
	return number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGQUIT;
}

/* Has the signal act on this process as it would by default. */
static void suffer(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

static void pass_on(pid_t child, const struct membership *membership,
		    const struct signalfd_siginfo *info, bool stopped)
{
	int number = info->ssi_signo;
	/* The terminal signals the whole group; but a hang-up may come to the leader alone. */
	bool has_it = info->ssi_code == SI_KERNEL && number != SIGHUP && number != SIGALRM &&
		      getpgid(child) == getpgrp();

	/* What this process did, or the child sent to its group, is not for the child. */
	if (info->ssi_pid == (uint32_t)getpid() || info->ssi_pid == (uint32_t)child)
		return;
	/* On a crashed host no handler may run, yet whoever asks expects the run to end. */
	if (asks_to_end(number) && belonging_is_halted(membership, child)) {
		kill(child, SIGKILL);
		return;
	}
	if (!has_it)
		kill(child, number);
	if (stopped && asks_to_end(number))
		kill(child, SIGCONT);
}

/* True once the child has ended. */
static bool reap(pid_t child, int *status, bool *stopped)
{
	while (waitpid(child, status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
		if (WIFEXITED(*status) || WIFSIGNALED(*status))
			return true;
		*stopped = WIFSTOPPED(*status);
		/* A shell must see its job stop. SIGSTOP is no job control: a crash sends it. */
		if (*stopped && WSTOPSIG(*status) != SIGSTOP)
			suffer(WSTOPSIG(*status));
	}
	return false;
}

static int supervise(pid_t child, const struct membership *membership, int signals,
		     const struct program_watch *watch)
{
	struct pollfd sources[] = { { signals, POLLIN }, { watch ? watch->fd : -1, POLLIN } };
	bool stopped = false;
	int status;

	for (;;) {
		struct signalfd_siginfo info;

		poll(sources, G_N_ELEMENTS(sources), -1);
		if (watch && sources[1].revents && !watch->readable(watch->fd))
			sources[1].fd = -1;
		if (read(signals, &info, sizeof(info)) != sizeof(info))
			continue;
		if (reap(child, &status, &stopped))
			return status;
		if (info.ssi_signo != SIGCHLD)
			pass_on(child, membership, &info, stopped);
	}
}

int program_run(char **argv, const struct membership *membership, const struct program_watch *watch)
{
	pid_t parent = getpid();
	sigset_t all;
	sigset_t original;

	program_prepare(argv);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &original);

	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	int signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
	pid_t child = signals < 0 ? -1 : fork();

	if (child < 0)
		fail("cannot run %s: %s", argv[0], g_strerror(errno));
	if (!child) {
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &original, NULL);
		program_execute(argv, membership, parent);
	}

	int status = supervise(child, membership, signals, watch);
	struct signalfd_siginfo late;

	while (read(signals, &late, sizeof(late)) > 0)
		continue;
	close(signals);
	sigprocmask(SIG_SETMASK, &original, NULL);
	return status;
}

int program_exit_status(int wait_status)
{
	if (WIFEXITED(wait_status))
		return WEXITSTATUS(wait_status);
	/* The core to look at is the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	fflush(NULL);
	suffer(WTERMSIG(wait_status));
	return 128 + WTERMSIG(wait_status);
}

#include "cli/explore/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "daemon/core/json_text.h"

enum {
	/* A worker's descriptors, once it has closed the others'. */
	RESULT_FD = STDERR_FILENO + 1,
	DONE_FD,
	MOST_COMPLAINTS = 4096, /* bytes */
};

struct worker {
	pid_t pid;	/* 0 once it has ended */
	int done;	/* a pipe that it closes when the result is there; -1 once that is taken */
	int result;	/* these two are files in memory */
	int complaints; /* its standard error */
	void *tag;
};

static void worker_free(void *data)
{
	struct worker *worker = data;

	close(worker->done);
	close(worker->result);
	close(worker->complaints);
	g_free(worker);
}

void pool_init(struct pool *pool, struct trial_rules *rules)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction action;
	sigset_t signals;

	*pool = (struct pool){ rules, .workers = g_ptr_array_new_with_free_func(worker_free) };
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	/* One that is ignored, as under nohup, stays so. */
	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
		if (!sigaction(endings[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&signals, endings[i]);
	pool->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	if (pool->signals < 0)
		fail("cannot watch for signals: %s", g_strerror(errno));
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, &pool->original_mask);
}

static void report(json_t *result)
{
	g_autofree char *text = json_dumps(result, JSON_COMPACT);

	dprintf(RESULT_FD, "%s", text);
	close(DONE_FD);
}

/* In a process group of its own, so that the terminal's signals reach only the pool. */
static _Noreturn void work(const struct pool *pool, const struct trial *trial,
			   const struct worker *worker, int done)
{
	int kept[] = { [STDIN_FILENO] = open("/dev/null", O_RDONLY),
		       [STDOUT_FILENO] = worker->complaints,
		       [STDERR_FILENO] = worker->complaints,
		       [RESULT_FD] = worker->result,
		       [DONE_FD] = done };

	setpgid(0, 0);
	keep_only_descriptors(kept, G_N_ELEMENTS(kept));
	fcntl(RESULT_FD, F_SETFD, FD_CLOEXEC);
	fcntl(DONE_FD, F_SETFD, FD_CLOEXEC);
	trial_run(pool->rules, trial, &pool->original_mask, report);
	_exit(0);
}

static pid_t fork_worker(void)
{
#ifdef __SANITIZE_THREAD__
	/* Its fork() gives the child a second thread, which bars it from user namespaces. */
	return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
#else
	return fork();
#endif
}

void pool_start(struct pool *pool, const struct trial *trial, void *tag)
{
	struct worker *worker = g_new(struct worker, 1);
	int ends[2];

	*worker = (struct worker){ .result = memfd_create("weft-result", MFD_CLOEXEC),
				   .complaints = memfd_create("weft-complaints", MFD_CLOEXEC),
				   .tag = tag };
	fflush(NULL);
	if (worker->result < 0 || worker->complaints < 0 || pipe2(ends, O_CLOEXEC) ||
	    (worker->pid = fork_worker()) < 0)
		fail("cannot start a run: %s", g_strerror(errno));
	if (!worker->pid)
		work(pool, trial, worker, ends[1]);
	close(ends[1]);
	worker->done = ends[0];
	g_ptr_array_add(pool->workers, worker);
	pool->busy++;
}

/* With no "weft: " in front. */
static json_t *complaints_of(const struct worker *worker)
{
	char text[MOST_COMPLAINTS] = "";

	if (pread(worker->complaints, text, sizeof(text) - 1, 0) <= 0)
		return NULL;
	g_strchomp(text);
	return json_text(text + (g_str_has_prefix(text, "weft: ") ? strlen("weft: ") : 0));
}

static json_t *take_result(struct pool *pool, struct worker *worker)
{
	g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(worker->result, false, NULL);
	json_t *result = file ? json_loadb(g_mapped_file_get_contents(file),
					   g_mapped_file_get_length(file), 0, NULL)
			      : NULL;

	close(worker->done);
	worker->done = -1;
	pool->busy--;
	if (result) {
		json_object_set_new(result, "warning", complaints_of(worker));
		return result;
	}
	return json_pack("{so}", "error",
			 complaints_of(worker)
				 ?: json_string("the process that watched a run died"));
}

static void read_signals(struct pool *pool)
{
	struct signalfd_siginfo info;

	while (read(pool->signals, &info, sizeof(info)) > 0)
		if (info.ssi_signo != SIGCHLD)
			pool->interruption = info.ssi_signo;
	for (unsigned int i = pool->workers->len; i--;) {
		struct worker *worker = pool->workers->pdata[i];

		if (worker->pid && waitpid(worker->pid, NULL, WNOHANG))
			worker->pid = 0;
		if (!worker->pid && worker->done < 0)
			g_ptr_array_remove_index(pool->workers, i);
	}
}

json_t *pool_wait(struct pool *pool, int milliseconds, void **tag)
{
	read_signals(pool);

	unsigned int count = pool->workers->len;
	g_autofree struct pollfd *sources = g_new(struct pollfd, count + 1);

	for (unsigned int i = 0; i < count; i++) {
		const struct worker *worker = pool->workers->pdata[i];

		sources[i] =
			(struct pollfd){ pool->waits_for_fabric && worker->pid ? -1
									       : worker->done };
	}
	sources[count] = (struct pollfd){ pool->signals, POLLIN };
	poll(sources, count + 1, pool->interruption ? 0 : milliseconds);
	for (unsigned int i = 0; i < count; i++) {
		struct worker *worker = pool->workers->pdata[i];

		if (!sources[i].revents)
			continue;
		*tag = worker->tag;
		return take_result(pool, worker);
	}
	return NULL;
}

void pool_drain(struct pool *pool)
{
	for (int waiting = 0; waiting <= 1; waiting++) {
		for (unsigned int i = 0; i < pool->workers->len; i++) {
			const struct worker *worker = pool->workers->pdata[i];

			if (worker->pid && waiting)
				waitpid(worker->pid, NULL, 0);
			else if (worker->pid)
				kill(worker->pid, SIGTERM);
		}
	}
	g_ptr_array_set_size(pool->workers, 0);
	pool->busy = 0;
}

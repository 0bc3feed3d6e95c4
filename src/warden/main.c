/*
 * weft-warden carries out the daemon's orders; see ipc/warden.h. It is a process of its own because
 * it waits for other processes, which the daemon may not, and because it must outlive the daemon:
 * when its connection ends, it kills what it has stopped.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "warden/silence.h"

/* What the warden keeps of a host that is crashed or off. */
struct ward {
	enum host_state state;
	struct captives captives;
	struct silence silence;
};

/* Kills whatever is still stopped. */
static void ward_free(void *data)
{
	struct ward *ward = data;

	captives_kill(&ward->captives);
	silence_forget(&ward->silence);
	g_free(ward);
}

static void share(int fd)
{
	struct message message;

	message_init(&message, MSG_SOCKET, NULL, 0);
	message_add_fd(&message, fd);
	message_send(STDIN_FILENO, &message);
}

static void bring_down(struct ward *ward, const struct order *order, GPtrArray *warnings)
{
	ward->state = order->state;
	captives_take(&ward->captives, order, warnings);
	if (order->silence)
		silence_begin(&ward->silence, &ward->captives, ward->state == HOST_OFF, warnings);
	if (order->silence && order->share)
		silence_each(&ward->silence, share);
	if (ward->state == HOST_OFF)
		captives_kill(&ward->captives);
}

static void obey(GHashTable *wards, const struct order *order, GPtrArray *warnings)
{
	void *key = GUINT_TO_POINTER(order->host);
	struct ward *ward = g_hash_table_lookup(wards, key);

	if (!ward) {
		ward = g_new0(struct ward, 1);
		g_hash_table_insert(wards, key, ward);
	}
	if (order->state != HOST_RUNNING) {
		bring_down(ward, order, warnings);
		return;
	}
	if (ward->state == HOST_CRASHED) {
		silence_undo(&ward->silence);
		captives_release(&ward->captives);
	}
	g_hash_table_remove(wards, key);
}

static void report(const GPtrArray *warnings)
{
	struct message message;

	for (unsigned int i = 0; i < MIN(warnings->len, MAX_WARNINGS); i++) {
		g_autofree char *text = i < MAX_WARNINGS - 1
						? g_strdup(warnings->pdata[i])
						: g_strdup_printf("and %u more", warnings->len - i);

		message_init(&message, MSG_WARNING, text, strlen(text));
		message_send(STDIN_FILENO, &message);
	}
	message_init(&message, MSG_ORDER, NULL, 0);
	message_send(STDIN_FILENO, &message);
}

/* False once the daemon has gone. */
static bool serve_order(GHashTable *wards)
{
	g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
	struct message message;

	if (message_receive(STDIN_FILENO, &message) || message.header.type != MSG_ORDER ||
	    message.length != sizeof(struct order))
		return false;
	obey(wards, (const struct order *)message.body, warnings);
	report(warnings);
	return true;
}

static gboolean holds_thread(void *key, void *ward, void *thread)
{
	return captives_hold_thread(&((struct ward *)ward)->captives, GPOINTER_TO_INT(thread));
}

static bool is_held(void *wards, pid_t thread)
{
	return g_hash_table_find(wards, holds_thread, GINT_TO_POINTER(thread));
}

/* Returns a signalfd for SIGCHLD. No other signal is taken: only the daemon's end ends a warden. */
static int prepare(void)
{
	struct rlimit files;
	sigset_t signals;

	closefrom(STDERR_FILENO + 1);
	if (chdir("/"))
		perror(WARDEN_NAME ": chdir");
	setsid();
	mark_set((struct mark){ 0 });
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	signal(SIGCHLD, SIG_DFL);
	sigfillset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	return signalfd(-1, &signals, SFD_NONBLOCK);
}

int main(void)
{
	if (isfdtype(STDIN_FILENO, S_IFSOCK) != 1) {
		fputs(WARDEN_NAME " is started by weft's daemon and by `weft run`\n", stderr);
		return 2;
	}

	g_autoptr(GHashTable) wards = g_hash_table_new_full(NULL, NULL, NULL, ward_free);
	struct pollfd sources[] = { { STDIN_FILENO, POLLIN }, { prepare(), POLLIN } };
	struct signalfd_siginfo info;

	do {
		poll(sources, G_N_ELEMENTS(sources), -1);
		if (read(sources[1].fd, &info, sizeof(info)) > 0)
			captives_reap(is_held, wards);
	} while (!sources[0].revents || serve_order(wards));
	return 0;
}

#include "daemon/core/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proc/resident.h"

/* -1 if the message has no socket there. */
static int take_socket(struct message *message, unsigned int index)
{
	return index < message->fd_count && isfdtype(message->fds[index], S_IFSOCK) == 1
		       ? message_take_fd(message, index)
		       : -1;
}

void signal_target_init(struct signal_target *target, struct message *attach)
{
	*target = (struct signal_target){
		.pidfd = -1,
		.own_end = take_socket(attach, ATTACH_DAEMON_END),
		.shared_end = take_socket(attach, ATTACH_SHARED_END),
		.is_init = attach->header.flags & MESSAGE_FROM_INIT,
	};
}

/* From now on, data or a hang-up on the socket sends its owner the signal. */
static void arm(int socket, int signal)
{
	fcntl(socket, F_SETSIG, signal);
	fcntl(socket, F_SETFL, O_ASYNC);
}

static void disarm(int socket)
{
	fcntl(socket, F_SETFL, 0);
}

void signal_target_close(struct signal_target *target)
{
	close(target->own_end);
	close(target->shared_end);
	close(target->pidfd);
}

struct signal_target *signal_target_move(struct signal_target *target)
{
	struct signal_target *moved = g_memdup2(target, sizeof(*target));

	*target = (struct signal_target){ .pidfd = -1, .own_end = -1, .shared_end = -1 };
	return moved;
}

/* A process that has ended needs no signal. */
static bool send_by_pidfd(const struct signal_target *target, int signal)
{
	return !pidfd_send_signal(target->pidfd, signal, NULL, 0) || errno == ESRCH;
}

static void send_signal(const struct signal_target *target, int signal)
{
	char byte = 0;

	if (send_by_pidfd(target, signal))
		return;
	arm(target->own_end, signal);
	send(target->shared_end, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	disarm(target->own_end);
	recv(target->own_end, &byte, 1, MSG_DONTWAIT);
}

bool signal_target_reachable(const struct signal_target *target)
{
	return send_by_pidfd(target, 0) ||
	       (target->own_end >= 0 && target->shared_end >= 0 && !target->is_init);
}

/* A signal for a process goes to one thread, and the others run on until that one gets a CPU. */
static void stop_each_thread(const struct signal_target *target)
{
	if (pidfd_send_signal(target->pidfd, 0, NULL, 0))
		return;

	g_autoptr(GArray) threads = proc_list("/proc/%d/task", target->pid);

	for (unsigned int i = 0; i < threads->len; i++)
		tgkill(target->pid, g_array_index(threads, int, i), SIGSTOP);
}

/* The daemon's death closes own_end, which is a hang-up on shared_end. */
void signal_target_stop(const struct signal_target *target)
{
	arm(target->shared_end, target->is_init ? SIGCONT : SIGKILL);
	send_signal(target, SIGSTOP);
	stop_each_thread(target);
}

void signal_target_continue(const struct signal_target *target)
{
	send_signal(target, SIGCONT);
	disarm(target->shared_end);
}

void signal_target_kill(const struct signal_target *target)
{
	send_signal(target, SIGKILL);
}

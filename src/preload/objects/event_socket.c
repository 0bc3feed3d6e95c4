#include "preload/objects/event_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

void event_socket_init(struct event_socket *socket, int fd)
{
	*socket = (struct event_socket){ .fd = fd };
}

void event_socket_close(struct event_socket *socket)
{
	close(socket->fd);
	private_fd_close(&socket->stand_in);
}

void descriptor_copy_onto(int fd, int target)
{
	fcntl(fd, F_SETFL, fcntl(target, F_GETFL) & O_NONBLOCK);
	dup3(fd, target, O_CLOEXEC);
}

void descriptor_move_onto(int fd, int target)
{
	descriptor_copy_onto(fd, target);
	if (fd != target)
		syscall(SYS_close, fd);
}

int event_socket_read(struct event_socket *socket, struct event_record *record, int flags)
{
	ssize_t length = recv(socket->fd, record, sizeof(*record), flags);

	if (length < 0 && errno != ECONNRESET)
		return errno;
	if (length == sizeof(*record))
		return 0;
	session_heed_stop();
	return EPIPE;
}

int event_socket_orphan(struct event_socket *socket)
{
	int ends[2];

	if (private_fd_valid(&socket->stand_in))
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return errno;
	descriptor_move_onto(ends[0], socket->fd);
	private_fd_adopt(&socket->stand_in, ends[1]);
	return 0;
}

void event_socket_write(struct event_socket *socket, const struct event_record *record)
{
	syscall(SYS_sendto, socket->stand_in.fd, record, sizeof(*record),
		MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

void events_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *acknowledged,
			uint32_t count)
{
	pthread_mutex_lock(mutex);
	*acknowledged += count;
	pthread_cond_broadcast(cond);
	pthread_mutex_unlock(mutex);
}

void *sleep_begin(struct process *process, enum sleep_kind kind, uint32_t number, uintptr_t site)
{
	site = process_site(process, site);
	for (struct sleep_note *note = process->page->sleeps;
	     note < process->page->sleeps + SLEEP_NOTES; note++) {
		uint32_t none = SLEEP_NONE;

		if (note->kind || !atomic_compare_exchange_strong(&note->kind, &none, kind))
			continue;
		atomic_store_explicit(&note->number, number, memory_order_relaxed);
		atomic_store_explicit(&note->site, site, memory_order_relaxed);
		return note;
	}
	return NULL;
}

void sleep_end(void *note)
{
	if (note)
		atomic_store_explicit(&((struct sleep_note *)note)->kind, SLEEP_NONE,
				      memory_order_release);
}

static void await_one(pthread_mutex_t *mutex, pthread_cond_t *cond, void *note)
{
	pthread_cleanup_push(sleep_end, note);
	pthread_cond_wait(cond, mutex);
	pthread_cleanup_pop(true);
}

void events_await(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acknowledged,
		  uint32_t count, struct destroyer destroyer)
{
	pthread_mutex_lock(mutex);
	while ((int32_t)(count - *acknowledged) > 0)
		await_one(mutex, cond,
			  sleep_begin(destroyer.process, destroyer.kind, count - *acknowledged,
				      destroyer.site));
	pthread_mutex_unlock(mutex);
}

uint32_t events_acknowledged(pthread_mutex_t *mutex, const uint32_t *acknowledged)
{
	uint32_t count;

	pthread_mutex_lock(mutex);
	count = *acknowledged;
	pthread_mutex_unlock(mutex);
	return count;
}

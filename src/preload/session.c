#include "preload/session.h"

#include <errno.h>
#include <execinfo.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/user.h"
#include "ipc/advice.h"
#include "ipc/mark.h"
#include "preload/libc.h"

static struct placement placement; /* a copy, since programs overwrite their environment */
static atomic_bool environment_read;

static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *_Atomic current;
static struct private_fd current_socket; /* a copy that a forked child can still read */
static struct private_fd signal_socket;	 /* ATTACH_SHARED_END */
/* Where the kernel cannot wipe a page at a fork: the process that `current` belongs to. Else 0. */
static _Atomic pid_t unwiped_owner;

void session_complain(const char *format, ...)
{
	char line[1024] = "weft: ";
	size_t length = strlen(line);
	int cause = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length - 1, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length] = '\n';
	syscall(SYS_write, STDERR_FILENO, line, length + 1);
	errno = cause;
}

/* Other libraries' constructors may call in before ours has run. */
static void read_environment(void)
{
	if (environment_read || !environ)
		return;
	placement_read(&placement);
	environment_read = true;
}

/* Does what MADV_WIPEONFORK has done already, unless a sandbox refuses or ignores that. */
static void wipe_sessions(void)
{
	for (struct session *session = current, *older; session && session->live; session = older) {
		older = session->older;
		memset(session, 0, sizeof(*session));
	}
	unwiped_owner = 0;
}

/* A child of clone() or _Fork() runs no handlers, so it may take its parent's session for its own.
 */
static bool has_missed_a_fork(void)
{
	static atomic_bool told;

	if (!unwiped_owner || unwiped_owner == getpid())
		return false;
	if (!atomic_exchange(&told, true))
		session_complain("this kernel lacks MADV_WIPEONFORK, so a child can use the device "
				 "only if fork() made it, or after exec");
	return true;
}

/* A child that kept the socket would hide its parent's exec from the daemon. */
static void leave_parents_session(void)
{
	wipe_sessions();
	attach_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	private_fd_close(&current_socket);
	private_fd_close(&signal_socket);
}

static void admit_warden(void)
{
	mark_admit_warden(placement.ptracer);
}

__attribute__((constructor)) static void prepare(void)
{
	read_environment();
	admit_warden();
	pthread_atfork(NULL, NULL, leave_parents_session);
	pthread_atfork(NULL, NULL, admit_warden);
}

bool session_configured(void)
{
	read_environment();
	return placement.directory[0];
}

const struct placement *session_placement(void)
{
	read_environment();
	return &placement;
}

const char *session_directory(void)
{
	read_environment();
	return placement.directory;
}

const char *session_host_name(void)
{
	read_environment();
	return placement.host;
}

static bool is_guest(void)
{
	return session_placement()->guest_key[0] && true_user();
}

int session_connect(void)
{
	return is_guest() ? message_connect_as_guest(placement.directory, placement.guest_key)
			  : message_connect(placement.directory);
}

static int open_memory(void)
{
	int fd = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* A change of user makes a process not dumpable, and its files in /proc root's, unasked. */
int session_open_memory(void)
{
	int fd = open_memory();

	if (fd != -EACCES || !is_guest() || prctl(PR_SET_DUMPABLE, 1))
		return fd;
	fd = open_memory();
	prctl(PR_SET_DUMPABLE, 0);
	return fd;
}

/* Adds the pair of sockets through which the daemon can signal this process. */
static int add_signal_sockets(struct message *request)
{
	pid_t self = getpid();
	int ends[2];

	if (syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	message_add_fd(request, ends[0]);
	message_add_fd(request, ends[1]);
	request->header.status = self;
	if (self == 1)
		request->header.flags |= MESSAGE_FROM_INIT;
	return syscall(SYS_fcntl, ends[0], F_SETOWN, self) ||
			       syscall(SYS_fcntl, ends[1], F_SETOWN, self)
		       ? -errno
		       : 0;
}

/* Some sandboxes open a mem_fd for writing, and then refuse each write. */
static int try_writing(int memory)
{
	char target = 0;

	if (syscall(SYS_pwrite64, memory, "w", 1, &target) < 0)
		return -errno;
	return target ? 0 : -EIO;
}

/* Makes a MSG_ATTACH. Its descriptors are the caller's to close, after an error too. */
static int make_request(struct message *request, char *reason, size_t size)
{
	int memory = session_open_memory();

	message_init(request, MSG_ATTACH, placement.host, strlen(placement.host) + 1);
	if (memory < 0) {
		snprintf(reason, size, "cannot open /proc/thread-self/mem (%s): %s",
			 strerror(-memory), advice_on_mem_fd(memory));
		return memory;
	}
	message_add_fd(request, memory);

	int err = try_writing(memory);

	if (err) {
		snprintf(reason, size, "cannot write to /proc/thread-self/mem (%s): %s",
			 strerror(-err), advice_on_mem_fd(err));
		return err;
	}
	err = add_signal_sockets(request);
	if (err)
		snprintf(reason, size, "cannot make a pair of sockets: %s", strerror(-err));
	return err;
}

static int send_request(int socket, struct host_identity *identity, char *reason, size_t size)
{
	struct message message;
	int err = make_request(&message, reason, size);

	if (err) {
		message_close_fds(&message);
		return err;
	}
	err = message_send(socket, &message);

	int shared_end = message_take_fd(&message, ATTACH_SHARED_END);

	/* Before the reply, since the host may crash as soon as the daemon has sent that. */
	message_close_fds(&message);
	private_fd_close(&signal_socket);
	private_fd_adopt(&signal_socket, shared_end);
	if (err || (err = message_receive(socket, &message)))
		snprintf(reason, size, "the fabric has ended");
	else if ((err = message.header.status))
		snprintf(reason, size, "%.*s", (int)message.length, message.body);
	else
		memcpy(identity, message.body, sizeof(*identity));
	return err;
}

/* Returns the socket, or a negative errno with the words for it in `reason`. */
static int attach(struct host_identity *identity, char *reason, size_t size)
{
	int socket = session_connect();

	if (socket < 0) {
		if (socket != -EPROTO)
			snprintf(reason, size, "cannot reach the fabric in %.512s: %s",
				 placement.directory, advice_on_connecting(socket));
		return socket == -EMFILE ? socket : -ENODEV;
	}

	int err = send_request(socket, identity, reason, size);

	if (!err)
		return socket;
	private_fd_close(&signal_socket);
	syscall(SYS_close, socket);
	return err;
}

/* A process of the operator's shares its host's fate from now on, and so do its children. */
static void take_mark(const struct host_identity *host)
{
	struct mark old = mark_get();

	mark_set((struct mark){ host->fabric_id, host->number,
				.job = old.fabric == host->fabric_id ? old.job : 0 });
}

static int begin_session(void)
{
	static bool complained;
	char reason[900] = "";
	struct session *session = mmap(NULL, sizeof(*session), PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (session == MAP_FAILED)
		return -errno;

	bool wiped = !NEXT(madvise)(session, sizeof(*session), MADV_WIPEONFORK);
	int socket = attach(&session->host, reason, sizeof(reason));

	if (socket < 0) {
		if (reason[0] && !complained)
			session_complain("%s", reason);
		complained = true;
		munmap(session, sizeof(*session));
		return socket;
	}
	private_fd_close(&current_socket);
	private_fd_adopt(&current_socket, socket);
	take_mark(&session->host);
	session->line.socket = current_socket;
	pthread_mutex_init(&session->lock, NULL);
	session->older = current;
	session->live = 1;
	unwiped_owner = wiped ? 0 : getpid();
	current = session;
	return 0;
}

/* A program that has closed our socket has lost what it had, as it would by closing a device. */
static bool is_usable(const struct session *session)
{
	return session && session->live && private_fd_valid(&session->line.socket);
}

struct session *session_current(void)
{
	struct session *session = current;

	return session && session->live ? session : NULL;
}

struct session *session_get(void)
{
	if (has_missed_a_fork()) {
		errno = EIO;
		return NULL;
	}
	if (is_usable(current))
		return current;
	if (!session_configured()) {
		errno = ENOSYS;
		return NULL;
	}
	pthread_mutex_lock(&attach_lock);

	int err = is_usable(current) ? 0 : begin_session();

	pthread_mutex_unlock(&attach_lock);
	if (err)
		errno = -err;
	return err ? NULL : current;
}

/*
 * The daemon sends SIGSTOP before it hangs up. From another PID namespace it can signal only the
 * process, and until the one thread that the kernel has chosen gets a CPU, the others run on.
 * But a thread whose mask changes looks at the process's pending signals itself.
 */
void session_heed_stop(void)
{
	sigset_t all, usual;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &usual);
	pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

static void add_stack(struct message *message)
{
	struct call_stack stack = { 0 };

	if (message->length + sizeof(stack) > sizeof(message->body))
		return;
	stack.depth = backtrace(stack.returns, sizeof(stack.returns) / sizeof(*stack.returns));
	memcpy(message->body + message->length, &stack, sizeof(stack));
	message->length += sizeof(stack);
	message->header.flags |= MESSAGE_HAS_STACK;
}

int session_call(struct session *session, struct message *message)
{
	int err = -EIO;

	if (session->live && !has_missed_a_fork()) {
		if (session->host.recorded)
			add_stack(message);
		pthread_mutex_lock(&session->lock);
		err = exchange(&session->line, message);
		pthread_mutex_unlock(&session->lock);
	}
	if (!err && message->header.flags & MESSAGE_FDS_LOST) {
		message_close_fds(message);
		message->fd_count = 0;
		return -EMFILE;
	}
	if (!err)
		return message->header.status;
	message->fd_count = 0;
	message->length = 0;
	session_heed_stop();
	return err == -ECONNRESET ? -ENODEV : err;
}

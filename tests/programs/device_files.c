/*
 * Checks that an emulated device's descriptor behaves as a kernel's would. rdma_cm is the sample.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static struct rdma_event_channel *channel;

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;

	EXPECT(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) == 1;
}

static struct rdma_cm_id *cause_event(void)
{
	struct sockaddr_in peer = { AF_INET, htons(7), { inet_addr("127.1.0.2") } };
	struct rdma_cm_id *id = new_id();

	EXPECT(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000));
	return id;
}

static void *take_event(void *from)
{
	struct rdma_cm_event *event;

	EXPECT(!rdma_get_cm_event(from, &event));
	EXPECT(event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
	EXPECT(!rdma_ack_cm_event(event));
	return from;
}

static void readiness(void)
{
	struct rdma_cm_event *event;

	EXPECT(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EAGAIN);
	EXPECT(!is_readable(channel->fd, 0));
	cause_event();
	cause_event();
	for (int i = 0; i < 2; i++) {
		EXPECT(is_readable(channel->fd, -1));
		take_event(channel);
	}
	EXPECT(!is_readable(channel->fd, 0));
	/* An event goes with its id. */
	EXPECT(!rdma_destroy_id(cause_event()));
	EXPECT(!is_readable(channel->fd, 0));
}

static int watch_edges(int fd)
{
	int set = epoll_create1(0);

	EXPECT(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN | EPOLLET }));
	return set;
}

static bool has_edge(int set, int milliseconds)
{
	return epoll_wait(set, &(struct epoll_event){ 0 }, 1, milliseconds) == 1;
}

static void edges(void)
{
	enum {
		COUNT = 1000 /* more than a socket has room for */
	};
	struct rdma_event_channel *other = rdma_create_event_channel();
	int set = watch_edges(channel->fd), other_set = watch_edges(other->fd);
	struct rdma_cm_id *ids[COUNT];

	for (int i = 0; i < COUNT; i++) {
		ids[i] = cause_event();
		EXPECT(has_edge(set, 0));
	}
	for (int i = 0; i < 2; i++)
		EXPECT(!rdma_migrate_id(ids[i], other) && has_edge(other_set, 0));
	for (int i = 2; i < COUNT; i++) {
		EXPECT(is_readable(channel->fd, 0) && !has_edge(set, 0));
		take_event(channel);
	}
	EXPECT(!is_readable(channel->fd, 0));
}

/* A move to ERR raises an async event, if the QP has an SRQ, and flushes to the armed CQ. */
static void verbs_edges(void)
{
	struct rdma_cm_id *id = cause_event();

	take_event(channel);

	struct ibv_comp_channel *completions = ibv_create_comp_channel(id->verbs);
	struct ibv_srq *srq =
		ibv_create_srq(id->pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	int async_set = watch_edges(id->verbs->async_fd), set = watch_edges(completions->fd);

	for (int i = 0; i < 3; i++) {
		struct ibv_cq *cq = ibv_create_cq(id->verbs, 1, NULL, completions, 0);
		struct ibv_qp_init_attr init = { NULL, cq, cq, srq, { 1, 0, 1 }, IBV_QPT_RC };
		struct ibv_qp *qp = ibv_create_qp(id->pd, &init);
		struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad;

		EXPECT(qp && !ibv_req_notify_cq(cq, 0));
		EXPECT(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ IBV_QPS_INIT, .port_num = 1 },
				      IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
					      IBV_QP_ACCESS_FLAGS));
		EXPECT(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE));
		EXPECT(!ibv_post_send(qp, &send, &bad));
		EXPECT(has_edge(async_set, 10000) && has_edge(set, 10000));
	}
}

static volatile sig_atomic_t alarms;

static void count_alarm(int number)
{
	alarms++;
}

static void alarm_often(int flags)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm, .sa_flags = flags },
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
}

static void interruption(void)
{
	struct rdma_cm_event *event;

	alarm_often(0);
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EINTR);
	/* Calls that do not block in a kernel are not interrupted here either. */
	for (int i = 0; i < 500; i++)
		EXPECT(!rdma_destroy_id(new_id()));
}

static void restart(void)
{
	pthread_t waiter;
	sigset_t only;

	alarm_often(SA_RESTART);
	EXPECT(!pthread_create(&waiter, NULL, take_event, channel));
	sigemptyset(&only);
	sigaddset(&only, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &only, NULL);
	alarms = 0;
	while (alarms < 20)
		usleep(1000);
	cause_event();
	EXPECT(!pthread_join(waiter, NULL));
}

static void cancellation(void)
{
	for (int i = 0; i < 100; i++) {
		pthread_t waiter;
		void *result;

		EXPECT(!pthread_create(&waiter, NULL, take_event, channel));
		usleep(i * 2);
		pthread_cancel(waiter);
		EXPECT(!pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
	}
	cause_event();
	take_event(channel);
}

static void many_waiters(void)
{
	pthread_t waiters[16];

	for (int i = 0; i < 16; i++)
		EXPECT(!pthread_create(&waiters[i], NULL, take_event, channel));
	for (int i = 0; i < 16; i++)
		cause_event();
	for (int i = 0; i < 16; i++)
		EXPECT(!pthread_join(waiters[i], NULL));
}

static void migration(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *id = cause_event();

	EXPECT(other && is_readable(channel->fd, -1));
	EXPECT(!rdma_migrate_id(id, other));
	EXPECT(!is_readable(channel->fd, 0) && is_readable(other->fd, 0));
	take_event(other);
}

static void duplication(void)
{
	int ordinary = open("/dev/null", O_WRONLY);
	int old = channel->fd;
	struct stat status;

	EXPECT(write(ordinary, "x", 1) == 1);
	channel->fd = dup2(old, ordinary);
	close(old);
	EXPECT(!fstat(channel->fd, &status) && S_ISCHR(status.st_mode));
	cause_event();
	take_event(channel);
}

/* Returns the lowest free number, which has just been seen to mean an ordinary file. */
static int use_a_number(void)
{
	int fd = open("/dev/null", O_WRONLY);

	EXPECT(write(fd, "x", 1) == 1 && !close(fd));
	return fd;
}

static void use_channel_at(int fd)
{
	channel->fd = fd;
	cause_event();
	take_event(channel);
}

static void passing(void)
{
	int ends[2];

	EXPECT(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	for (int several = 0; several < 2; several++) {
		int fds[2] = { channel->fd, channel->fd };
		union {
			struct cmsghdr header;
			char room[CMSG_SPACE(sizeof(fds))];
		} rights = { { CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS } };
		struct mmsghdr message = { { .msg_control = &rights,
					     .msg_controllen = sizeof(rights) } };
		int first = dup(ends[0]), second = use_a_number();
		struct stat status;

		close(first);
		memcpy(CMSG_DATA(&rights.header), fds, sizeof(fds));
		EXPECT(!sendmsg(ends[0], &message.msg_hdr, 0));
		EXPECT(several ? recvmmsg(ends[1], &message, 1, 0, NULL) == 1
			       : !recvmsg(ends[1], &message.msg_hdr, 0));
		memcpy(fds, CMSG_DATA(&rights.header), sizeof(fds));
		EXPECT(fds[1] == second);
		EXPECT(!fstat(second, &status) && S_ISCHR(status.st_mode));
		use_channel_at(second);
	}
}

/* As with io_uring and pidfd_getfd, libc sees nothing. */
static void unseen_arrival(void)
{
	int fd = use_a_number();

	EXPECT(syscall(SYS_dup, channel->fd) == fd);
	use_channel_at(fd);
}

static void reuse(void)
{
	int ends[2];
	char byte;

	closefrom(3);
	while (!pipe(ends) && ends[1] < 600)
		EXPECT(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1);
	channel = rdma_create_event_channel();
	EXPECT(channel);
	new_id();
	for (int fd = 3; fd < 599; fd += 2)
		EXPECT(!is_readable(fd, 0));
}

static void expect_success(pid_t child)
{
	int status;

	EXPECT(waitpid(child, &status, 0) == child && !status);
}

static void forking(void)
{
	pid_t child = fork();

	for (int i = 0; i < 200; i++)
		EXPECT(!rdma_destroy_id(new_id()));
	if (!child)
		_exit(0);
	expect_success(child);
}

static void execution(void)
{
	pid_t child = fork();

	if (!child) {
		dup2(channel->fd, 99);
		execl("/proc/self/exe", "device_files", "inherited", NULL);
		_exit(1);
	}
	expect_success(child);
}

static void inherited(void)
{
	use_channel_at(99);
}

static void daemon_death(void)
{
	struct rdma_cm_event *event;

	puts("waiting");
	fflush(stdout);
	EXPECT(rdma_get_cm_event(channel, &event) && errno == ENODEV);
}

static void daemon_stopped(void)
{
	struct rdma_cm_event *event;

	EXPECT(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	puts("waiting");
	fflush(stdout);
	EXPECT(getchar() == '\n');
	EXPECT(rdma_get_cm_event(channel, &event) && errno == EAGAIN);
}

/* Takes an id's first event, late enough in the process for the daemon to leave answers with it. */
static struct rdma_cm_id *resolved_id(void)
{
	struct rdma_cm_id *id;

	for (int i = 0; i < 20; i++)
		EXPECT(!rdma_destroy_id(new_id()));
	id = cause_event();
	take_event(channel);
	return id;
}

/* Returns 0 or an errno. */
static int ask_attributes(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(id, &attr, &mask))
		return errno;
	EXPECT(attr.qp_state == state && attr.port_num == 1 && (mask & IBV_QP_PORT));
	return 0;
}

/* Prints the result of the same question each time that it is given a line. */
static void foresight(void)
{
	struct rdma_cm_id *id = resolved_id();

	EXPECT(!ask_attributes(id, IBV_QPS_INIT));
	puts("waiting");
	while (!fflush(stdout) && getchar() == '\n')
		printf("result %d\n", ask_attributes(id, IBV_QPS_INIT));
}

/* A request that its sender has given up has no attributes, though no event says so. */
static void withdrawn_request(void)
{
	struct sockaddr_in own = { AF_INET, htons(7471), { inet_addr("127.1.0.1") } };
	struct rdma_conn_param offer = { .qp_num = 99 };
	struct rdma_cm_id *listener = new_id(), *active, *passive;
	struct rdma_cm_event *event;
	int ends[2], error;
	pid_t child;
	char byte;

	resolved_id();
	EXPECT(!rdma_bind_addr(listener, (struct sockaddr *)&own) && !rdma_listen(listener, 1));
	EXPECT(!pipe(ends) && (child = fork()) >= 0);
	if (!child) {
		EXPECT(!rdma_create_id(rdma_create_event_channel(), &active, NULL, RDMA_PS_TCP));
		EXPECT(!rdma_resolve_addr(active, NULL, (struct sockaddr *)&own, 1000));
		take_event(active->channel);
		EXPECT(!rdma_resolve_route(active, 1000) &&
		       !rdma_get_cm_event(active->channel, &event));
		EXPECT(!rdma_connect(active, &offer));
		_exit(read(ends[0], &byte, 1) != 1);
	}
	EXPECT(!rdma_get_cm_event(channel, &event) &&
	       event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
	passive = event->id;
	EXPECT(!ask_attributes(passive, IBV_QPS_INIT) && write(ends[1], "", 1) == 1);
	expect_success(child);
	while (!(error = ask_attributes(passive, IBV_QPS_INIT)))
		sched_yield();
	EXPECT(error == EINVAL);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "readiness", readiness },
		{ "interruption", interruption },
		{ "restart", restart },
		{ "cancellation", cancellation },
		{ "many-waiters", many_waiters },
		{ "migration", migration },
		{ "duplication", duplication },
		{ "reuse", reuse },
		{ "passing", passing },
		{ "unseen-arrival", unseen_arrival },
		{ "edges", edges },
		{ "verbs-edges", verbs_edges },
		{ "fork", forking },
		{ "exec", execution },
		{ "inherited", inherited },
		{ "foresight", foresight },
		{ "withdrawn-request", withdrawn_request },
		{ "daemon-death", daemon_death },
		{ "daemon-stopped", daemon_stopped },
	};

	channel = rdma_create_event_channel();
	EXPECT(channel);
	for (size_t i = 0; argc == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			puts("passed");
			return 0;
		}
	}
	errx(2, "usage: device_files CASE");
}

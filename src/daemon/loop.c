#include "daemon/loop.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "daemon/module.h"

#define MAX_TURN (10 * MILLISECOND)

static struct {
	uint64_t real;	 /* CLOCK_MONOTONIC at the start of this turn */
	uint64_t engine; /* clock_now() then */
	uint64_t recent;
} turn;

static GPtrArray *heap; /* of timers, by deadline, from index 1 */
static GQueue tasks;
static ev_io alarm_watcher;	  /* a timerfd, since libev's own timers count in milliseconds */
static uint64_t alarm_at = NEVER; /* in real time */
static bool idle;
static bool quitting;

static uint64_t real_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static uint64_t engine_time(uint64_t real)
{
	return turn.engine + MIN(real - turn.real, MAX_TURN);
}

uint64_t clock_now(void)
{
	return turn.recent = engine_time(real_time());
}

uint64_t clock_recent(void)
{
	return turn.recent;
}

static void restart_turn(void)
{
	uint64_t real = real_time();

	turn.engine = engine_time(real);
	turn.real = real;
}

static struct timer *timer_at(unsigned int slot)
{
	return heap->pdata[slot];
}

static void timer_put(struct timer *timer, unsigned int slot)
{
	heap->pdata[slot] = timer;
	timer->slot = slot;
}

/* Puts the timer where it belongs, starting from a free slot. */
static void timer_settle(struct timer *timer, unsigned int slot)
{
	for (; slot > 1 && timer_at(slot / 2)->deadline > timer->deadline; slot /= 2)
		timer_put(timer_at(slot / 2), slot);
	for (unsigned int child; (child = 2 * slot) < heap->len; slot = child) {
		if (child + 1 < heap->len &&
		    timer_at(child + 1)->deadline < timer_at(child)->deadline)
			child++;
		if (timer_at(child)->deadline >= timer->deadline)
			break;
		timer_put(timer_at(child), slot);
	}
	timer_put(timer, slot);
}

void timer_start(struct timer *timer, uint64_t deadline)
{
	if (deadline == NEVER) {
		timer_stop(timer);
		return;
	}
	timer->deadline = deadline;
	if (!timer->slot) {
		timer->slot = heap->len;
		g_ptr_array_add(heap, timer);
	}
	timer_settle(timer, timer->slot);
}

void timer_stop(struct timer *timer)
{
	if (!timer->slot)
		return;

	struct timer *last = g_ptr_array_steal_index(heap, heap->len - 1);

	if (last != timer)
		timer_settle(last, timer->slot);
	timer->slot = 0;
}

static void fire_timers(void)
{
	uint64_t now = clock_now();

	/* The bound keeps a timer that restarts itself in the past from holding the loop. */
	for (unsigned int left = heap->len - 1; left && heap->len > 1; left--) {
		struct timer *timer = timer_at(1);

		if (timer->deadline > now)
			break;
		timer_stop(timer);
		timer->fire(timer);
	}
}

void task_schedule(struct task *task)
{
	if (task->link.data)
		return;
	task->link.data = task;
	g_queue_push_tail_link(&tasks, &task->link);
}

void task_cancel(struct task *task)
{
	if (!task->link.data)
		return;
	g_queue_unlink(&tasks, &task->link);
	task->link.data = NULL;
}

bool tasks_are_scheduled(void)
{
	return tasks.length > 1; /* one marks the end of the turn */
}

static void run_tasks(void)
{
	static struct task end_of_turn;

	task_schedule(&end_of_turn);
	for (;;) {
		struct task *task = g_queue_peek_head(&tasks);

		task_cancel(task);
		if (task == &end_of_turn)
			break;
		task->run(task);
	}
}

static uint64_t subnet_due(void)
{
	return fabric.subnet ? subnet_deadline(fabric.subnet) : NEVER;
}

static uint64_t next_deadline(void)
{
	uint64_t due = subnet_due();

	return heap->len > 1 ? MIN(due, timer_at(1)->deadline) : due;
}

static bool has_work(void)
{
	return tasks.length || next_deadline() <= clock_now();
}

/* An alarm that is too early is left alone: one idle turn is cheaper than moving it each time. */
static void set_alarm(uint64_t deadline)
{
	if (deadline == NEVER)
		return;

	uint64_t at = turn.real + MIN(deadline - MIN(deadline, turn.engine), 3600 * SECOND);
	struct itimerspec setting = { .it_value = { at / SECOND, at % SECOND } };

	if (at < alarm_at && !timerfd_settime(alarm_watcher.fd, TFD_TIMER_ABSTIME, &setting, NULL))
		alarm_at = at;
}

static void alarm_rang(struct ev_loop *loop, ev_io *watcher, int events)
{
	uint64_t expirations;

	if (read(watcher->fd, &expirations, sizeof(expirations)) > 0)
		alarm_at = NEVER;
}

/* libev calls this after it has polled, and before any other watcher. */
static void begin_turn(struct ev_loop *loop, ev_check *watcher, int events)
{
	if (!idle) {
		restart_turn();
		return;
	}

	uint64_t real = real_time();

	turn.engine += real - turn.real;
	turn.real = real;
	idle = false;
	if (fabric.subnet)
		MODULES_CALL(after_sleep);
}

static bool prepare_to_sleep(void)
{
	if (has_work())
		return false;
	if (fabric.subnet)
		MODULES_CALL(before_sleep);
	restart_turn();
	idle = true;
	if (has_work())
		return false;
	set_alarm(next_deadline());
	return true;
}

int loop_init(void)
{
	static ev_check first;
	int alarm = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

	if (alarm < 0 || !ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV))
		return -errno;
	ev_io_init(&alarm_watcher, alarm_rang, alarm, EV_READ);
	ev_io_start(EV_DEFAULT, &alarm_watcher);
	ev_check_init(&first, begin_turn);
	ev_set_priority(&first, EV_MAXPRI);
	ev_check_start(EV_DEFAULT, &first);
	heap = g_ptr_array_new();
	g_ptr_array_add(heap, NULL);
	turn.real = real_time();
	turn.engine = SECOND;
	return 0;
}

void loop_run(void)
{
	for (quitting = false; !quitting;) {
		ev_run(EV_DEFAULT, prepare_to_sleep() ? EVRUN_ONCE : EVRUN_NOWAIT);
		run_tasks();

		uint64_t now = clock_now();

		if (subnet_due() <= now)
			subnet_run(fabric.subnet, now);
		fire_timers();
	}
}

void loop_quit(void)
{
	quitting = true;
}

#include "daemon/core/loop.h"

#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define MAX_TURN (10 * MILLISECOND)

static uint64_t read_monotonic_clock(const struct clock *clock)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

const struct clock monotonic_clock = { read_monotonic_clock };

static uint64_t real_time(const struct loop *loop)
{
	return loop->clock->read(loop->clock);
}

uint64_t clock_now(struct loop *loop)
{
	return loop->recent = loop->turn_engine + MIN(real_time(loop) - loop->turn_real, MAX_TURN);
}

/* The engines' clock gains the real time that has passed, up to `most`. */
static void restart_turn(struct loop *loop, uint64_t most)
{
	uint64_t real = real_time(loop);

	loop->turn_engine += MIN(real - loop->turn_real, most);
	loop->turn_real = real;
}

void timer_start(struct timer *timer, uint64_t deadline)
{
	if (deadline == NEVER)
		timer_stop(timer);
	else
		timer_queue_put(&timer->loop->timers, &timer->entry, deadline);
}

void timer_start_after(struct timer *timer, uint64_t delay)
{
	timer_start(timer, clock_now(timer->loop) + delay);
}

void timer_stop(struct timer *timer)
{
	if (timer_running(timer))
		timer_queue_remove(&timer->loop->timers, &timer->entry);
}

static void fire_timers(struct loop *loop)
{
	uint64_t now = clock_now(loop);
	struct timer_entry *entry;

	/* The bound keeps a timer that restarts itself in the past from holding the loop. */
	for (unsigned int left = timer_queue_length(&loop->timers);
	     left && (entry = timer_queue_take_due(&loop->timers, now)); left--) {
		struct timer *timer = container_of(entry, struct timer, entry);

		timer->fire(timer);
	}
}

void task_schedule(struct task *task)
{
	if (task->link.data)
		return;
	task->link.data = task;
	g_queue_push_tail_link(&task->loop->tasks, &task->link);
}

void task_cancel(struct task *task)
{
	if (!task->link.data)
		return;
	g_queue_unlink(&task->loop->tasks, &task->link);
	task->link.data = NULL;
}

static void run_tasks(struct loop *loop)
{
	struct task end_of_turn = { loop };

	task_schedule(&end_of_turn);
	for (;;) {
		struct task *task = g_queue_peek_head(&loop->tasks);

		task_cancel(task);
		if (task == &end_of_turn)
			break;
		task->run(task);
	}
}

/* While tasks run, the mark of the turn's end is in the queue too. */
bool loop_has_other_tasks(const struct loop *loop)
{
	return loop->tasks.length > 1;
}

static uint64_t owner_deadline(const struct loop *loop)
{
	return loop->hooks ? loop->hooks->deadline(loop->owner) : NEVER;
}

static uint64_t next_deadline(const struct loop *loop)
{
	uint64_t owner = owner_deadline(loop);
	uint64_t timers = timer_queue_deadline(&loop->timers);

	return MIN(owner, timers);
}

bool loop_is_at_rest(const struct loop *loop)
{
	for (unsigned int i = 0; i < timer_queue_length(&loop->timers); i++)
		if (!container_of(timer_queue_at(&loop->timers, i), struct timer, entry)
			     ->only_looks)
			return false;
	return !loop->tasks.length && owner_deadline(loop) == NEVER;
}

static bool has_work(struct loop *loop)
{
	return loop->tasks.length || next_deadline(loop) <= clock_now(loop);
}

/* An alarm that is too early is left alone: one idle turn is cheaper than moving it each time. */
static void set_alarm(struct loop *loop, uint64_t deadline)
{
	if (deadline == NEVER)
		return;

	uint64_t at =
		loop->turn_real + MIN(deadline - MIN(deadline, loop->turn_engine), 3600 * SECOND);
	struct itimerspec setting = { .it_value = { at / SECOND, at % SECOND } };

	if (at < loop->alarm_at &&
	    !timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &setting, NULL))
		loop->alarm_at = at;
}

static void alarm_rang(struct ev_loop *ev, ev_io *watcher, int events)
{
	uint64_t expirations;

	if (read(watcher->fd, &expirations, sizeof(expirations)) > 0)
		container_of(watcher, struct loop, alarm)->alarm_at = NEVER;
}

/* libev calls this after it has polled, and before any other watcher. */
static void begin_turn(struct ev_loop *ev, ev_check *watcher, int events)
{
	struct loop *loop = container_of(watcher, struct loop, first);

	restart_turn(loop, loop->idle ? NEVER : MAX_TURN);
	loop->idle = false;
}

/* Returns whether nothing is left to do. */
static bool prepare_to_sleep(struct loop *loop)
{
	if (has_work(loop))
		return false;
	if (loop->hooks)
		loop->hooks->before_sleep(loop->owner);
	restart_turn(loop, MAX_TURN);
	loop->idle = true;
	return !has_work(loop);
}

static void turn(struct loop *loop, bool idle)
{
	bool sleep = mailboxes_watch(&loop->mailboxes, idle) && idle;
	uint64_t now;

	if (sleep)
		set_alarm(loop, next_deadline(loop));
	ev_run(loop->ev, sleep ? EVRUN_ONCE : EVRUN_NOWAIT);
	mailboxes_deliver(&loop->mailboxes);
	run_tasks(loop);
	now = clock_now(loop);
	if (owner_deadline(loop) <= now)
		loop->hooks->run(loop->owner, now);
	fire_timers(loop);
}

struct loop *loop_new(const struct clock *clock)
{
	int alarm = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	struct ev_loop *ev = alarm < 0 ? NULL : ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV);
	struct loop *loop;

	if (!ev) {
		if (alarm >= 0)
			close(alarm);
		return NULL;
	}
	loop = g_new(struct loop, 1);
	*loop = (struct loop){ ev, clock, .turn_real = clock->read(clock), .turn_engine = SECOND,
			       .alarm_at = NEVER };
	ev_io_init(&loop->alarm, alarm_rang, alarm, EV_READ);
	ev_io_start(ev, &loop->alarm);
	ev_check_init(&loop->first, begin_turn);
	ev_set_priority(&loop->first, EV_MAXPRI);
	ev_check_start(ev, &loop->first);
	return loop;
}

void loop_free(struct loop *loop)
{
	ev_loop_destroy(loop->ev);
	close(loop->alarm.fd);
	timer_queue_clear(&loop->timers);
	g_free(loop);
}

void loop_set_owner(struct loop *loop, const struct loop_hooks *hooks, void *owner)
{
	loop->hooks = hooks;
	loop->owner = owner;
}

void loop_run(struct loop *loop)
{
	for (loop->quitting = false; !loop->quitting;)
		turn(loop, prepare_to_sleep(loop));
}

void loop_quit(struct loop *loop)
{
	loop->quitting = true;
}

void loop_run_until_idle(struct loop *loop)
{
	do
		turn(loop, false);
	while (!prepare_to_sleep(loop));
}

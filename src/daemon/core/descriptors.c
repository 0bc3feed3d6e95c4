#include "daemon/core/descriptors.h"

#include <glib.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ipc/descriptor_budget.h"

enum {
	ROOM = 16, /* more than one request opens and the next one brings */
};

static int limit = INT_MAX;
static bool confined;

static void set_soft_limit(int soft)
{
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ soft, limit });
}

void descriptors_init(void)
{
	struct rlimit given;

	getrlimit(RLIMIT_NOFILE, &given);
	limit = (int)given.rlim_max;
	set_soft_limit(limit);
}

int descriptors_first_reserved(void)
{
	return MAX(limit - DESCRIPTORS_RESERVED, 0);
}

/* Whether any of the highest numbers is in use. poll() says POLLNVAL of each that is not. */
static bool near_limit(void)
{
	struct pollfd highest[ROOM + DESCRIPTORS_RESERVED];
	int count = G_N_ELEMENTS(highest);

	for (int i = 0; i < count; i++)
		highest[i] = (struct pollfd){ limit - 1 - i };
	if (poll(highest, count, 0) != count)
		return true;
	for (int i = 0; i < count; i++)
		if (highest[i].revents != POLLNVAL)
			return true;
	return false;
}

/* Frees ROOM numbers below the soft limit, or as many as can be. */
static void make_room(descriptor_releaser *release, void *context)
{
	int taken[ROOM];
	int count = 0;

	while (count < ROOM) {
		taken[count] = dup(STDIN_FILENO);
		if (taken[count] >= 0)
			count++;
		else if (!release(context))
			break;
	}
	while (count)
		close(taken[--count]);
}

void descriptors_begin(enum descriptor_user user, descriptor_releaser *release, void *context)
{
	confined = near_limit();
	if (!confined)
		return;
	set_soft_limit(descriptors_first_reserved());
	make_room(release, context);
	if (user == FOR_COMMAND)
		set_soft_limit(descriptors_first_reserved() + COMMAND_DESCRIPTORS);
}

void descriptors_end(void)
{
	if (confined)
		set_soft_limit(limit);
	confined = false;
}

bool descriptors_plentiful(void)
{
	int lowest_free = confined ? -1 : dup(STDIN_FILENO);

	if (lowest_free < 0)
		return false;
	close(lowest_free);
	return lowest_free < limit / 4 * 3;
}

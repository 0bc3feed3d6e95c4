/*
 * Devices and their completion queues. We open contexts of our own instead of using librdmacm's,
 * so that the async events are all ours, and a forked child or a reset device starts afresh.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/queue.h>

struct device {
	LIST_ENTRY(device) entry;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	int max_cqe;
	unsigned queues;
	bool failed;
};

/* A CQ takes only as many links as it can hold every completion of, so it cannot overrun. */
struct queue {
	LIST_ENTRY(queue) entry;
	struct device *device;
	struct ibv_cq *cq;
	unsigned links;
	unsigned capacity;
	bool armed;
	bool failed;
};

/* Finds room for one more link on the device. NULL on failure. */
struct queue *queue_join(struct ibv_device *hardware);
/* After the link's QP has been destroyed. None of its completions comes later. */
void queue_leave(struct queue *queue);

bool devices_have_links(void);
/* Handles all completions that have arrived. No stream's lock may be held. */
void devices_poll(void);
/* Names this moment, for devices_polled_since(). Never 0. */
uint64_t devices_moment(void);
/* Whether every completion that had arrived by that moment has been handled. */
bool devices_polled_since(uint64_t moment);
/* devices_poll(), having first asked for an event at the next message. */
void devices_arm(void);
/*
 * Those events are the service thread's, which then wakes whoever waits. One wake-up is saved if
 * the sleeper itself takes them, so a channel can be lent to it. The loan lasts until it is
 * recalled, since the next sleep is likely to be the same. Returns the descriptor, or -1.
 */
int devices_lend_channel(void);
void devices_recall_channel(void);
/* The lent channel was readable. Does nothing if it has been recalled since. */
void devices_take_lent_event(void);
/* For the service thread, when this descriptor of a device is readable. */
void devices_take_event(int fd);
void devices_after_fork(void);

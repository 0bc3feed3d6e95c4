#include "sockets/device.h"

#include <errno.h>
#include <stdlib.h>

#include "sockets/descriptors.h"
#include "sockets/link.h"
#include "sockets/service.h"

enum {
	FIRST_CAPACITY = 16,
	LARGEST_CAPACITY = 1024,
	POLL_BATCH = 32,
};

static LIST_HEAD(, device) devices;
static LIST_HEAD(, queue) queues;
static struct device *lender;
static unsigned links;
static uint64_t polls_begun, polls_done;

static void close_device(struct device *device)
{
	if (device->channel) {
		service_ignore(device->channel->fd);
		ibv_destroy_comp_channel(device->channel);
	}
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	if (device->context) {
		service_ignore(device->context->async_fd);
		ibv_close_device(device->context);
	}
	LIST_REMOVE(device, entry);
	free(device);
}

static struct device *find_device(struct ibv_device *hardware)
{
	struct ibv_device_attr attributes;
	struct device *device;

	LIST_FOREACH(device, &devices, entry)
		if (!device->failed && device->context->device == hardware)
			return device;
	device = calloc(1, sizeof(*device));
	if (!device)
		return NULL;
	LIST_INSERT_HEAD(&devices, device, entry);
	small_numbers_take();
	device->context = ibv_open_device(hardware);
	if (device->context)
		device->channel = ibv_create_comp_channel(device->context);
	small_numbers_free();
	if (!device->channel || ibv_query_device(device->context, &attributes) ||
	    !(device->pd = ibv_alloc_pd(device->context)) ||
	    service_listen(device->channel->fd, SOURCE_DEVICE) ||
	    service_listen(device->context->async_fd, SOURCE_DEVICE)) {
		close_device(device);
		return NULL;
	}
	device->max_cqe = attributes.max_cqe;
	return device;
}

static struct queue *create_queue(struct device *device)
{
	struct queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	/* Growing with the process keeps both the memory and the number of CQs to poll small. */
	queue->capacity = MIN(MAX(FIRST_CAPACITY, 8 * links), LARGEST_CAPACITY);
	queue->capacity = MIN(queue->capacity, (unsigned)device->max_cqe / LINK_COMPLETIONS);
	queue->device = device;
	queue->cq = ibv_create_cq(device->context, queue->capacity * LINK_COMPLETIONS, queue,
				  device->channel, 0);
	if (!queue->cq) {
		free(queue);
		return NULL;
	}
	device->queues++;
	LIST_INSERT_HEAD(&queues, queue, entry);
	return queue;
}

struct queue *queue_join(struct ibv_device *hardware)
{
	struct device *device = find_device(hardware);
	struct queue *queue;

	if (!device)
		return NULL;
	LIST_FOREACH(queue, &queues, entry)
		if (queue->device == device && !queue->failed && queue->links < queue->capacity)
			break;
	if (!queue && !(queue = create_queue(device)))
		return NULL;
	queue->links++;
	links++;
	return queue;
}

/* Fails the links on a queue, or on a whole device, at once or unless better explained in time. */
static void fail_links(struct device *device, struct queue *only, int error, uint64_t grace)
{
	struct connection *connection;
	struct queue *queue;

	LIST_FOREACH(queue, &queues, entry)
		queue->failed |= only ? queue == only : queue->device == device;
	LIST_FOREACH(connection, &connections, entry) {
		queue = connection->link ? connection->link->queue : NULL;
		if (queue && (only ? queue == only : queue->device == device))
			link_break(connection->link, error, grace);
	}
}

static void poll_queue(struct queue *queue)
{
	struct ibv_wc completions[POLL_BATCH];
	int count = POLL_BATCH;

	while (count == POLL_BATCH && !queue->failed) {
		count = ibv_poll_cq(queue->cq, POLL_BATCH, completions);
		if (count < 0)
			fail_links(queue->device, queue, EIO, EXPLANATION_GRACE);
		else if (count)
			links_complete(completions, count);
	}
}

void queue_leave(struct queue *queue)
{
	struct device *device = queue->device;

	poll_queue(queue);
	links--;
	if (--queue->links || (!queue->failed && device->queues == 1))
		return;
	ibv_destroy_cq(queue->cq);
	LIST_REMOVE(queue, entry);
	free(queue);
	if (!--device->queues && device->failed)
		close_device(device);
}

bool devices_have_links(void)
{
	return links;
}

void devices_poll(void)
{
	struct queue *queue;

	polls_begun++;
	LIST_FOREACH(queue, &queues, entry)
		if (queue->links)
			poll_queue(queue);
	polls_done = polls_begun;
}

uint64_t devices_moment(void)
{
	return polls_begun + 1;
}

bool devices_polled_since(uint64_t moment)
{
	return polls_done >= moment;
}

void devices_arm(void)
{
	struct queue *queue;

	LIST_FOREACH(queue, &queues, entry) {
		if (queue->armed || queue->failed || !queue->links)
			continue;
		/*
		 * Every message is solicited and so is every error, but our own sends wake nobody.
		 */
		queue->armed = !ibv_req_notify_cq(queue->cq, true);
		if (!queue->armed)
			fail_links(queue->device, queue, EIO, EXPLANATION_GRACE);
	}
	devices_poll();
}

static void fail_device(struct device *device)
{
	if (device == lender)
		lender = NULL;
	/* Its descriptors may stay readable for ever. */
	service_ignore(device->channel->fd);
	service_ignore(device->context->async_fd);
	device->failed = true;
	fail_links(device, NULL, ENODEV, 0);
}

static void take_cq_event(struct device *device)
{
	struct ibv_cq *cq;
	void *queue;

	if (!ibv_get_cq_event(device->channel, &cq, &queue)) {
		ibv_ack_cq_events(cq, 1);
		((struct queue *)queue)->armed = false;
	} else if (errno != EAGAIN) {
		fail_device(device);
	}
}

int devices_lend_channel(void)
{
	struct queue *queue = LIST_FIRST(&queues);

	if (!lender && queue && !queue->device->failed) {
		lender = queue->device;
		service_mute(lender->channel->fd, SOURCE_DEVICE, true);
	}
	return lender ? lender->channel->fd : -1;
}

void devices_recall_channel(void)
{
	if (lender)
		service_mute(lender->channel->fd, SOURCE_DEVICE, false);
	lender = NULL;
}

void devices_take_lent_event(void)
{
	if (lender)
		take_cq_event(lender);
	devices_poll();
}

static void take_async_event(struct device *device)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(device->context, &event)) {
		if (errno != EAGAIN)
			fail_device(device);
		return;
	}
	devices_poll();
	switch (event.event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		fail_device(device);
		break;
	case IBV_EVENT_CQ_ERR:
		fail_links(device, event.element.cq->cq_context, ENOBUFS, 0);
		break;
	case IBV_EVENT_QP_FATAL:
		/* It may be the first sign of a failed CQ or device. */
		link_break(event.element.qp->qp_context, ECONNABORTED, EXPLANATION_GRACE);
		break;
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		link_break(event.element.qp->qp_context, ECONNABORTED, 0);
		break;
	default:
		/* A port that goes down may be back before the QP or the watch gives up. */
		break;
	}
	ibv_ack_async_event(&event);
}

void devices_take_event(int fd)
{
	struct device *device;

	LIST_FOREACH(device, &devices, entry) {
		if (!device->failed && fd == device->channel->fd)
			take_cq_event(device);
		else if (!device->failed && fd == device->context->async_fd)
			take_async_event(device);
	}
}

/* No verb may touch the parent's objects, not even to close them. */
void devices_after_fork(void)
{
	for (struct queue *queue = LIST_FIRST(&queues), *next; queue; queue = next) {
		next = LIST_NEXT(queue, entry);
		free(queue);
	}
	for (struct device *device = LIST_FIRST(&devices), *next; device; device = next) {
		next = LIST_NEXT(device, entry);
		descriptor_set(device->channel->fd, KIND_FOREIGN, NULL);
		descriptor_set(device->context->async_fd, KIND_FOREIGN, NULL);
		free(device);
	}
	LIST_INIT(&queues);
	LIST_INIT(&devices);
	lender = NULL;
	links = 0;
}

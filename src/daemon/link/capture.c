#include "daemon/link/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <pcap/pcap.h>
#include <unistd.h>

#include "daemon/link/link.h"
#include "proto/field.h"
#include "proto/frame.h"

enum {
	FLUSH_BYTES = 256 << 10,
	ERF_BYTES = 16,
	ERF_INFINIBAND = 21,
	ERF_VARYING_LENGTH = 0x04,
	IPOIB_BYTES = 4,
	IPOIB_QP = 0xffffff, /* no QP carries IP here, so it gets a number that none has */
};

struct capture {
	struct link_tap tap;
	struct fabric *fabric;
	pcap_dumper_t *dumper; /* NULL once it has failed */
	uint64_t packets;
	size_t unflushed; /* bytes, roughly */
	int error;
	/* What is known to be in the file. */
	uint64_t packets_saved;
	off_t size_saved;
};

/* Cuts the file back to its last whole packet, so that it still opens. The fabric goes on. */
static void give_up(struct capture *capture, int error)
{
	int fd = dup(fileno(pcap_dump_file(capture->dumper)));

	g_clear_pointer(&capture->dumper, pcap_dump_close);
	capture->error = error;
	event_log(capture->fabric->log,
		  &(struct event){ .kind = "capture", .cause = "write-failed", .error = true },
		  "the capture stopped after %" G_GUINT64_FORMAT " packets: %s: %s%s",
		  capture->packets_saved, capture->fabric->options.capture, g_strerror(error),
		  ftruncate(fd, capture->size_saved) ? "; its last packet may be cut short" : "");
	close(fd);
}

static bool save(struct capture *capture)
{
	if (ferror(pcap_dump_file(capture->dumper)) || pcap_dump_flush(capture->dumper))
		return false;
	capture->unflushed = 0;
	capture->packets_saved = capture->packets;
	capture->size_saved = pcap_dump_ftell64(capture->dumper);
	return true;
}

static void flush(struct fabric *fabric)
{
	struct capture *capture = fabric->capture;

	if (capture && capture->dumper && capture->unflushed && !save(capture))
		give_up(capture, errno);
}

/* Wireshark reads InfiniBand frames only inside records of the Extensible Record Format. */
static void store_erf_header(uint8_t header[ERF_BYTES], const struct pcap_pkthdr *record)
{
	uint64_t time = (uint64_t)record->ts.tv_sec << 32 |
			((uint64_t)record->ts.tv_usec << 32) / G_USEC_PER_SEC;

	field_store(header, 8, __builtin_bswap64(time));
	header[8] = ERF_INFINIBAND;
	header[9] = ERF_VARYING_LENGTH;
	field_store(header + 10, 2, record->len);
	field_store(header + 12, 2, 0);
	field_store(header + 14, 2, record->len - ERF_BYTES);
}

/* On InfiniBand, IP is shown as IPoIB sends it in datagram mode. */
static size_t encode(const struct frame *frame, bool roce, uint8_t bytes[FRAME_MAX])
{
	if (!frame->ip)
		return frame_encode(&frame->packet, roce, bytes);
	if (roce) {
		memcpy(bytes, frame->packet.payload, frame->packet.length);
		return frame->packet.length;
	}

	struct packet packet = frame->packet;
	uint8_t payload[PACKET_PAYLOAD_MAX];

	field_store(payload, IPOIB_BYTES, (uint32_t)ETHERTYPE_IP << 16);
	memcpy(payload + IPOIB_BYTES, packet.payload, packet.length);
	packet.payload = payload;
	packet.length += IPOIB_BYTES;
	packet.source_qp = packet.destination_qp = IPOIB_QP;
	return frame_encode(&packet, roce, bytes);
}

static void see(struct link_tap *tap, const struct frame *frame)
{
	struct capture *capture = container_of(tap, struct capture, tap);

	if (!capture->dumper)
		return;

	bool roce = fabric_is_roce(capture->fabric);
	uint8_t bytes[ERF_BYTES + FRAME_MAX];
	size_t header = roce ? 0 : ERF_BYTES;
	size_t size = header + encode(frame, roce, bytes + header);
	int64_t now = g_get_real_time();
	struct pcap_pkthdr record = { { now / G_USEC_PER_SEC, now % G_USEC_PER_SEC }, size, size };

	if (!roce)
		store_erf_header(bytes, &record);
	pcap_dump((u_char *)capture->dumper, &record, bytes);
	capture->packets++;
	capture->unflushed += size;
	if (capture->unflushed >= FLUSH_BYTES || ferror(pcap_dump_file(capture->dumper)))
		flush(capture->fabric);
}

/* The file holds what programs send each other, so only its owner may read it. */
static FILE *open_file(const char *path)
{
	/* Without O_NONBLOCK, a FIFO that nobody reads would hold the daemon for ever. */
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);

	return fd < 0 || fcntl(fd, F_SETFL, 0) ? NULL : fdopen(fd, "w");
}

static bool start(struct fabric *fabric, GString *error)
{
	struct capture capture = { { see }, fabric };
	const char *path = fabric->options.capture;

	if (!path)
		return true;

	FILE *file = open_file(path);

	if (file) {
		pcap_t *format = pcap_open_dead(fabric_is_roce(fabric) ? DLT_RAW : DLT_ERF,
						ERF_BYTES + FRAME_MAX);

		setvbuf(file, NULL, _IOFBF, FLUSH_BYTES);
		capture.dumper = pcap_dump_fopen(format, file);
		pcap_close(format);
	}
	if (!capture.dumper || !save(&capture)) {
		g_string_printf(error, "--capture %s: %s", path, g_strerror(errno));
		g_clear_pointer(&capture.dumper, pcap_dump_close);
		return false;
	}
	fabric->capture = g_memdup2(&capture, sizeof(capture));
	link_add_tap(fabric->link, &fabric->capture->tap);
	return true;
}

static void stop(struct fabric *fabric)
{
	if (!fabric->capture)
		return;
	flush(fabric);
	link_unplug(fabric->link, &fabric->capture->tap);
	g_clear_pointer(&fabric->capture->dumper, pcap_dump_close);
	g_clear_pointer(&fabric->capture, g_free);
}

static void status(struct fabric *fabric, json_t *status)
{
	const struct capture *capture = fabric->capture;

	if (!capture)
		return;
	flush(fabric);
	json_object_set_new(status, "capture",
			    json_pack("{sI ss*}", "packets", (json_int_t)capture->packets_saved,
				      "error", capture->error ? g_strerror(capture->error) : NULL));
}

const struct module capture_module = {
	.start = start,
	.stop = stop,
	.before_sleep = flush,
	.status = status,
};

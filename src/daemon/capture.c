#include "daemon/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <pcap/pcap.h>
#include <unistd.h>

#include "daemon/events.h"
#include "daemon/loop.h"
#include "daemon/mad_frame.h"
#include "daemon/module.h"
#include "proto/field.h"
#include "proto/frame.h"

enum {
	FLUSH_BYTES = 256 << 10,
	ERF_BYTES = 16,
	ERF_INFINIBAND = 21,
	ERF_VARYING_LENGTH = 0x04,
};

static struct {
	pcap_dumper_t *dumper; /* NULL if there is no capture, or it has failed */
	uint64_t packets;
	size_t unflushed; /* bytes, roughly */
	int error;
	/* What is known to be in the file. */
	uint64_t packets_saved;
	off_t size_saved;
} capture;

/* Cuts the file back to its last whole packet, so that it still opens. The fabric goes on. */
static void give_up(int error)
{
	int fd = dup(fileno(pcap_dump_file(capture.dumper)));

	g_clear_pointer(&capture.dumper, pcap_dump_close);
	capture.error = error;
	event_log(&(struct event){ .kind = "capture", .cause = "write-failed", .error = true },
		  "the capture stopped after %" G_GUINT64_FORMAT " packets: %s: %s%s",
		  capture.packets_saved, fabric.options.capture, g_strerror(error),
		  ftruncate(fd, capture.size_saved) ? "; its last packet may be cut short" : "");
	close(fd);
}

static bool save(void)
{
	if (ferror(pcap_dump_file(capture.dumper)) || pcap_dump_flush(capture.dumper))
		return false;
	capture.unflushed = 0;
	capture.packets_saved = capture.packets;
	capture.size_saved = pcap_dump_ftell64(capture.dumper);
	return true;
}

static void flush(void)
{
	if (capture.dumper && capture.unflushed && !save())
		give_up(errno);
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

void capture_packet(const struct packet *packet)
{
	if (!capture.dumper)
		return;

	bool roce = fabric.options.link == SUBNET_ROCE;
	uint8_t bytes[ERF_BYTES + FRAME_MAX];
	size_t header = roce ? 0 : ERF_BYTES;
	size_t size = header + frame_encode(packet, roce, bytes + header);
	int64_t now = g_get_real_time();
	struct pcap_pkthdr record = { { now / G_USEC_PER_SEC, now % G_USEC_PER_SEC }, size, size };

	if (!roce)
		store_erf_header(bytes, &record);
	pcap_dump((u_char *)capture.dumper, &record, bytes);
	capture.packets++;
	capture.unflushed += size;
	if (capture.unflushed >= FLUSH_BYTES || ferror(pcap_dump_file(capture.dumper)))
		flush();
}

static void observe_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	struct packet packet = packet_of_mad(mad);

	capture_packet(&packet);
}

static bool intercept_mad(struct subnet_port *source, const struct mad_packet *mad)
{
	observe_mad(source, mad);
	return false;
}

/* The file holds what programs send each other, so only its owner may read it. */
static FILE *open_file(const char *path)
{
	/* Without O_NONBLOCK, a FIFO that nobody reads would hold the daemon for ever. */
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);

	return fd < 0 || fcntl(fd, F_SETFL, 0) ? NULL : fdopen(fd, "w");
}

static bool start(GString *error)
{
	const char *path = fabric.options.capture;

	if (!path)
		return true;

	FILE *file = open_file(path);

	if (file) {
		pcap_t *format =
			pcap_open_dead(fabric.options.link == SUBNET_ROCE ? DLT_RAW : DLT_ERF,
				       ERF_BYTES + FRAME_MAX);

		setvbuf(file, NULL, _IOFBF, FLUSH_BYTES);
		capture.dumper = pcap_dump_fopen(format, file);
		pcap_close(format);
	}
	if (capture.dumper && save())
		return true;
	g_string_printf(error, "--capture %s: %s", path, g_strerror(errno));
	return false;
}

static void stop(void)
{
	flush();
	g_clear_pointer(&capture.dumper, pcap_dump_close);
}

static void status(json_t *status)
{
	if (!fabric.options.capture)
		return;
	flush();
	json_object_set_new(status, "capture",
			    json_pack("{sI ss*}", "packets", (json_int_t)capture.packets_saved,
				      "error", capture.error ? g_strerror(capture.error) : NULL));
}

MODULE(capture, .order = ORDER_CORE, .start = start, .stop = stop, .intercept_mad = intercept_mad,
       .observe_smp = observe_mad, .before_sleep = flush, .status = status);

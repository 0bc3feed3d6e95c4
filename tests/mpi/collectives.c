/* An MPI job that checks every value it gets: allreduce, alltoall and one-sided calls. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	LARGEST = 16384
}; /* values for each peer: enough for a rendezvous */

static int rank, ranks;

static int64_t pattern(int from, int to, int index)
{
	return ((int64_t)from << 40) + ((int64_t)to << 20) + index;
}

static void check(const char *what, int64_t value, int64_t expected)
{
	if (value == expected)
		return;
	fprintf(stderr, "rank %d: %s gave %jd, not %jd\n", rank, what, (intmax_t)value,
		(intmax_t)expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void allreduce(int64_t *out, int64_t *in, int count)
{
	for (int i = 0; i < count; i++)
		out[i] = pattern(rank, 0, i);
	MPI_Allreduce(out, in, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		check("allreduce", in[i], pattern(ranks * (ranks - 1) / 2, 0, ranks * i));
}

static void alltoall(int64_t *out, int64_t *in, int count)
{
	for (int i = 0; i < ranks * count; i++)
		out[i] = pattern(rank, i / count, i % count);
	MPI_Alltoall(out, count, MPI_INT64_T, in, count, MPI_INT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * count; i++)
		check("alltoall", in[i], pattern(i / count, rank, i % count));
}

/* The window holds `count` values and then a counter. The target is on another host. */
static void one_sided(int64_t *out, int64_t *in, int count)
{
	int target = (rank + ranks / 2) % ranks;
	int64_t *window, one = 1, ticket, tickets;
	MPI_Win win;

	MPI_Win_allocate((count + 1) * sizeof(*window), sizeof(*window), MPI_INFO_NULL,
			 MPI_COMM_WORLD, &window, &win);
	window[count] = 0;
	for (int i = 0; i < count; i++)
		out[i] = pattern(rank, target, i);

	MPI_Win_fence(0, win);
	MPI_Put(out, count, MPI_INT64_T, target, 0, count, MPI_INT64_T, win);
	MPI_Win_fence(0, win);
	MPI_Get(in, count, MPI_INT64_T, target, 0, count, MPI_INT64_T, win);
	MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, count, MPI_SUM, win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

	for (int i = 0; i < count; i++) {
		check("put", window[i], pattern((rank + ranks - ranks / 2) % ranks, rank, i));
		check("get", in[i], out[i]);
	}
	ticket = INT64_C(1) << ticket;
	MPI_Allreduce(&ticket, &tickets, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	check("fetch-and-add", tickets, (INT64_C(1) << ranks) - 1);
	check("the counter", window[count], rank ? 0 : ranks);
	MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int length;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	int64_t *out = calloc(ranks, LARGEST * sizeof(*out));
	int64_t *in = calloc(ranks, LARGEST * sizeof(*in));

	for (int count = 1; count <= LARGEST; count *= 128) {
		allreduce(out, in, count);
		alltoall(out, in, count);
	}
	one_sided(out, in, LARGEST);
	MPI_Get_processor_name(host, &length);
	printf("rank %d of %d on %s: all values are right\n", rank, ranks, host);
	free(in);
	free(out);
	return MPI_Finalize();
}

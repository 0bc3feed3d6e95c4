/* `allreduce COUNT SECONDS`: sums COUNT doubles over all ranks, and prints the microseconds each.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	WARM_UP = 2, /* batches, in which the ranks connect */
	BATCH = 16,
};

/* Returns whether rank 0 has said to stop, which it does in the first element of the last sum. */
static int run_batch(double *mine, double *sums, int count, int stops)
{
	int ranks;

	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 0; i < BATCH; i++) {
		mine[count - 1] = i;
		mine[0] = stops && i == BATCH - 1;
		MPI_Allreduce(mine, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
		if (count > 1 && sums[count - 1] != (double)i * ranks)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return sums[0] > 0;
}

int main(int argc, char **argv)
{
	int count = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0;
	double *mine, start, seconds;
	int rank, batches = 1;

	if (count < 1 || !(mine = calloc(count, 2 * sizeof(*mine))))
		return 2;
	seconds = strtod(argv[2], NULL);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int i = 0; i < WARM_UP; i++)
		run_batch(mine, mine + count, count, 0);
	start = MPI_Wtime();
	while (!run_batch(mine, mine + count, count, !rank && MPI_Wtime() - start > seconds))
		batches++;
	if (!rank)
		printf("%f\n", (MPI_Wtime() - start) * 1e6 / batches / BATCH);
	free(mine);
	return MPI_Finalize();
}

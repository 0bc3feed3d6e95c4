/* An MPI job whose ranks meet, and then idle until they are killed. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	printf("rank %d is process %d\n", rank, getpid());
	fflush(stdout);
	for (;;)
		pause();
}

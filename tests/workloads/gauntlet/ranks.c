// Every rank builds, and the first prints the mean.
#include <mpi.h>
#include <stdio.h>

int build_value(void);

int main(int argc, char **argv) {
  int rank, size, sum;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int value = build_value();
  MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("value %d from %d ranks\n", sum / size, size);
  return MPI_Finalize();
}

#include <stdio.h>

int total;

int helper(int value) { return value + total; }

int main(void)
{
#pragma omp parallel
#pragma omp critical(sum)
    total += helper(1);
    fprintf(stderr, "%d\n", total);
}

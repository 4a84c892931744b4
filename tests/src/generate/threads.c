// The fixed part of a generated threaded program. The generator appends the threads and `bodies`.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

// Folds a value into what the thread has seen, which ends up in the output.
#define NOTE(value) (seen = seen * 1099511628211 + (unsigned long)(value))

extern void *(*const bodies[])(void *);

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
sem_t permits;
int channel[2];
volatile unsigned long cells[8], guarded;
atomic_ulong tickets, interruptions;
void *_Atomic spare;
char text[4096];

void interrupt(int number)
{
    interruptions += cells[2] + number;
}

void *stir(void *amount)
{
    cells[1] += (unsigned long)amount;
    return NULL;
}

int wait_briefly(long microseconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += 1000 * microseconds;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    return pthread_cond_timedwait(&changed, &mutex, &deadline);
}

int main(void)
{
    pthread_t threads[8];
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
    if (sem_init(&permits, 0, 2) != 0 || pipe(channel) != 0)
        return 1;
    for (long i = 0; bodies[i]; i++)
        pthread_create(&threads[i], NULL, bodies[i], (void *)i);
    for (long i = 0; bodies[i]; i++) {
        void *seen;
        pthread_join(threads[i], &seen);
        printf("thread %ld saw %p\n", i, seen);
    }
    return 0;
}

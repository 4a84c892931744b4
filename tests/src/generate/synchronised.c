#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static volatile long cells[3];
static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int flags[2], is_announced;
static atomic_int atomic_flag_value;
static sem_t permit, message;
/* Each line belongs to one thread, which alone writes its element. */
static long is_executed[256];

#define WRITE(index) (cells[index] = __LINE__, is_executed[__LINE__] = 1)
#define READ(index) (is_executed[__LINE__] = 1 | cells[index])

static void set_flag(int index, int value)
{
    pthread_mutex_lock(&locks[index]);
    flags[index] = value;
    pthread_mutex_unlock(&locks[index]);
}

static int get_flag(int index)
{
    pthread_mutex_lock(&locks[index]);
    int value = flags[index];
    pthread_mutex_unlock(&locks[index]);
    return value;
}

static void announce(void)
{
    pthread_mutex_lock(&locks[0]);
    is_announced = 1;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&locks[0]);
}

static void wait_for_announcement(void)
{
    pthread_mutex_lock(&locks[0]);
    while (!is_announced) pthread_cond_wait(&changed, &locks[0]);
    pthread_mutex_unlock(&locks[0]);
}

extern void *(*const bodies[])(void *);

int main(void)
{
    pthread_t threads[4];
    int thread_count = 0;
    sem_init(&permit, 0, 1);
    sem_init(&message, 0, 0);
    for (; bodies[thread_count]; thread_count++)
        pthread_create(&threads[thread_count], NULL, bodies[thread_count], NULL);
    while (thread_count > 0) pthread_join(threads[--thread_count], NULL);
    for (int line = 0; line < 256; line++)
        if (is_executed[line]) printf("%d\n", line);
    return 0;
}

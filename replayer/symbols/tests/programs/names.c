#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

void watch(const char *name, const volatile void *address, size_t size);
#define WATCH(name, place) watch(name, &(place), sizeof(place))
#define STEP __attribute__((noinline)) void

struct worker { int id, state; };
struct coder {
    long first;
    pthread_mutex_t mutex;
    long progress_in;
    struct worker *workers, *current;
    unsigned ready : 1, failed : 1;
};
struct message { long length; char text[]; };

struct { long key; int hits, misses; } cache[4];
int grid[3][5];
struct coder *active;
int index_ = 17;

STEP field(struct coder *coder) { coder->progress_in++; }
STEP nested(struct coder *coder) { coder->current->state = 1; }
STEP element(struct coder *coder) { coder->workers[2].state = 1; }
STEP array(int *p) { p[index_] = 1; }
STEP scalar(int *p) { *p = 1; }
STEP bits(struct coder *coder) { coder->failed = 1; }
STEP flexible(struct message *message) { message->text[index_] = 1; }
STEP statics(int i) { cache[i].hits++; grid[i][3] = 1; }
STEP by_global(void) { active->first = 1; }
STEP opaque(void *argument) { ((struct worker *)argument)->state = 2; }
STEP lock(struct coder *coder) { pthread_mutex_lock(&coder->mutex); coder->first = 2; }

static inline void inner(struct coder *coder) { coder->progress_in = 0; }
STEP outer(struct coder *coder) { inner(coder); }
static void handler(int signal) { outer(active); index_ = signal; }

int main(int argc, char **argv)
{
    struct coder *made = active = calloc(1, sizeof *made);
    made->workers = calloc(4, sizeof(struct worker));
    made->current = calloc(1, sizeof(struct worker));
    int *numbers = calloc(32, sizeof(int));
    struct message *note = calloc(1, 64);

    WATCH("coder->progress_in", made->progress_in), field(made);
    WATCH("coder->current->state", made->current->state), nested(made);
    WATCH("coder->workers[2].state", made->workers[2].state), element(made);
    WATCH("p[17]", numbers[17]), array(numbers);
    WATCH("*p", numbers[3]), scalar(numbers + 3);
    watch("coder->failed", &made->current + 1, 1), bits(made);
    WATCH("message->text[17]", note->text[17]), flexible(note);
    WATCH("cache[1].hits", cache[1].hits), statics(argc);
    WATCH("grid[1][3]", grid[1][3]), statics(argc);
    watch("coder->mutex", &made->mutex, 0), lock(made);
    signal(SIGUSR1, handler);
    WATCH("coder->progress_in", made->progress_in), raise(SIGUSR1);

    // No caller knows these by a type.
    void *untyped = calloc(1, sizeof(struct worker));
    watch("((struct worker *)argument)->state", (char *)untyped + 4, 4), opaque(untyped);
    void *fresh = active = calloc(1, sizeof *made);
    watch("active->first", fresh, 8), by_global();
    return 0;
}

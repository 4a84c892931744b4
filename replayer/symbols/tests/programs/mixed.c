// Atomic and plain accesses that share one position. Fields are laid out as in accesses.c.
#include <stdatomic.h>

struct s {
    char start[0x1000];
    int ready, version;
    long wide_ready;
    atomic_int flag;
    _Alignas(0x1000) int data;
    int count;
    struct s *next;
    atomic_int *counters;
    char narrow;
};

struct other {
    char start[0x2000];
    int flag;
};

int a_word, p_word;

#define PUBLISH(s, value) do { (s)->data = (value); __atomic_store_n(&(s)->ready, 1, __ATOMIC_RELEASE); } while (0)
#define CONSUME(s) (__atomic_load_n(&(s)->ready, __ATOMIC_ACQUIRE) + (s)->data)
#define COUNT(s) do { (s)->count++; atomic_store_explicit(&(s)->flag, 1, memory_order_relaxed); } while (0)
#define NARROW(s) do { (s)->narrow = 1; __atomic_store_n(&(s)->wide_ready, 1, __ATOMIC_RELEASE); } while (0)
#define STATICS() do { p_word = 1; __atomic_store_n(&a_word, 1, __ATOMIC_RELEASE); } while (0)
#define SNAPSHOT(s, out) ({ \
    int before = __atomic_load_n(&(s)->version, __ATOMIC_ACQUIRE); \
    *(out) = 0; \
    before + (s)->count; \
})

void publish(struct s *s) { PUBLISH(s, 7); }
void publish_untyped(void *s) { PUBLISH((struct s *)s, 8); }
int consume(struct s *s) { return CONSUME(s); }
void count(struct s *s) { COUNT(s); }
void narrow(struct s *s) { NARROW(s); }
void statics(void) { STATICS(); }
int snapshot(struct s *s, int *out) { return SNAPSHOT(s, out); }
int follow(struct s *s) { return __atomic_load_n(&s->next->ready, __ATOMIC_ACQUIRE); }
int implicit(struct s *s) { return s->flag + s->data; }
void replace_counters(struct s *s, atomic_int *counters) { s->counters = counters; }
int read_namesake(void *other) { return ((struct other *)other)->flag; }

__attribute__((noinline)) static void atomic_store_total(struct s *s, int value) { s->count = value; }
void call_function(struct s *s) { atomic_store_total(s, s->data); }

#define SWAP_BYTES(x) __asm__("bswap %0" : "+r"(x))
void swap_bytes(struct s *s) { SWAP_BYTES(s->data); }

// gcc makes the second of two identical functions a copy, whose code has the position of its name.
void set_ready(struct s *s) { __atomic_store_n(&s->version, 5, __ATOMIC_RELAXED); }
void set_ready_again(struct s *s) { __atomic_store_n(&s->version, 5, __ATOMIC_RELAXED); }
void set_data(struct s *s) { s->data = 5; }
void set_data_again(struct s *s) { s->data = 5; }

int main(void) { return 0; }

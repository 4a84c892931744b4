// The offset of a field says how it is accessed: atomically from 0x1000, plainly from 0x2000, and from
// 0x3000 plainly but where the debug info may not show it. Statics are named a_ and p_ likewise.
#include <assert.h>
#include <stdatomic.h>
#include "once.h"

typedef _Atomic unsigned counter;
typedef counter *counter_pointer;

struct s {
    char start[0x1000];
    int a, b;
    char byte;
    float real;
    long wide;
    atomic_int flag;
    _Atomic long total, slots[4];
    counter hits;
    SHARED(int) wrapped;
    _Atomic(void (*)(void)) callback;
    _Alignas(0x1000) int data;
    int more, row[4];
    _Alignas(0x1000) int unsure;
};

int a_word, p_word, p_other;
atomic_int a_flag;
struct s *p_pointer;
volatile int sink;
__attribute__((noinline)) void use(int value) { sink = value; }
#ifdef QUIET
#define use(value)
#endif

void copy_out(struct s *s) { s->data = atomic_load(&s->flag); }
void copy_in(struct s *s) { atomic_store_explicit(&s->flag, s->data, memory_order_release); }
void guarded(struct s *s) { if (atomic_load(&s->flag)) s->data++; }
int sum(struct s *s) { return READ_ONCE(s->a) + s->data; }
int compare(struct s *s) { return __atomic_load_n(&s->a, __ATOMIC_ACQUIRE) == s->data; }
int constant(struct s *s) { return PEEK(s->a) == 3; }
long widen(struct s *s) { return (long)LOAD(s->byte, ACQUIRE); }
int pasted(struct s *s) { return BUILTIN(load)(&s->b, 0); }
int implicit(struct s *s) { return s->flag + s->unsure; }
long subscript(struct s *s) { return s->slots[2] - s->unsure; }
int aliased(struct s *s) { return s->hits > 2 && s->wrapped; }
int converted(struct s *s) { return (long)s->unsure == s->hits; }
void asserted(struct s *s) { assert(atomic_load(&s->flag) > 0); }
void nested(struct s *s) { atomic_store_explicit(&s->flag, READ_ONCE(s->a), memory_order_release); }
void cast_out(struct s *s) { s->data = *(_Atomic int *)&s->a; }
int cast_back(struct s *s) { return *((volatile atomic_int *)&s->b) == 3; }
int cast_any(struct s *s) { return *(__typeof__(s->wide) _Atomic *)&s->wide; }
int cast_alias(struct s *s) { return *(counter *)&s->a; }
int cast_pointer_alias(struct s *s) { return *(counter_pointer)&s->b; }
int cast_subscript(struct s *s) { return ((counter *)&s->a)[1]; }
#define VIA(x) ({ __auto_type at = (_Atomic int *)&(x); (int)*at; })
int macro_variable(struct s *s) { return VIA(s->a); }
int unexpanded(struct s *s) { return (__atomic_load_n)(&s->a, __ATOMIC_RELAXED); }
int idle(struct s *s) { return __atomic_fetch_or(&s->a, 0, __ATOMIC_RELAXED) + __atomic_fetch_add(&s->b, 1, __ATOMIC_RELAXED); }
void indirect(struct s *s) { s->callback(); }

int both(struct s *s) { return READ_ONCE(s->a) && s->unsure; }
void publish(struct s *s) { s->data = 1; STORE(s->a, 1); s->more = 2; }
void bump(struct s *s) { STORE(s->a, READ_ONCE(s->a) + 1); }
void release(struct s *s) { __sync_lock_release(&s->a); }
void swap(struct s *s) { __atomic_exchange_n(&s->a, 1, __ATOMIC_RELAXED); }
long mask(struct s *s) { return __atomic_fetch_or(&s->wide, 6, __ATOMIC_RELAXED); }
long scale(struct s *s) { return s->total *= 3; }
void add(struct s *s) { __atomic_fetch_add(&s->a, s->data, __ATOMIC_RELAXED); }
void marked(struct s *s) { VOLATILE(s->data) = VOLATILE(s->more); BARRIER(); }
void assembly(struct s *s) { __asm__ volatile("movl $1, %0" : "=m"(s->a)); }
void argument(struct s *s) { use(s->data); use(READ_ONCE(s->a)); }
int statics(void) { return READ_ONCE(a_word) && p_word; }
int through(void) { return p_pointer->flag + atomic_load(&a_flag); }
void forward(void) { STORE(a_word, p_word); p_other = a_flag; }

float generic(struct s *s)
{
    float value;
    __atomic_load(&s->real, &value, __ATOMIC_RELAXED);
    return value + 1;
}

void spin(struct s *s)
{
    while (!__atomic_load_n(
        &s->a,
        __ATOMIC_ACQUIRE))
        s->data++;
    int seen = __atomic_load_n(&s->b, __ATOMIC_RELAXED);
    for (int i = 0; i < READ_ONCE(s->a); i++)
        use(seen + s->more);
    switch (atomic_load(&s->flag)) {
    case 1:
        s->data = 4; /* not atomic_store(&s->data, 4) */
    }
}

static inline int peek(int *p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }
int inlined(struct s *s) { return peek(&s->a) * s->data; }

void merged_atomics(struct s *s, int which)
{
    if (which) {
        use(1);
        __atomic_store_n(&s->a, 1, __ATOMIC_RELAXED);
    } else {
        use(2);
        sink = 0;
        __atomic_store_n(&s->a, 2, __ATOMIC_RELAXED);
    }
}

static inline void set(struct s *s) { __atomic_store_n(&s->a, 1, __ATOMIC_RELAXED); }
static inline void unset(struct s *s) { __atomic_store_n(&s->a, 0, __ATOMIC_RELAXED); }

void merged_callees(struct s *s, int which)
{
    if (which)
        set(s);
    else
        unset(s);
}

void merged_plain(struct s *s, int which)
{
    if (which) {
        use(1);
        s->data = 1;
    } else {
        use(2);
        sink = 0;
        s->data = 2;
    }
}

int openmp(struct s *s)
{
    int value;
#pragma omp atomic read
    value = s->a;
    s->data = value;
#pragma omp atomic write
    s->b = s->more;
#pragma omp atomic
    s->real += 2;
#pragma omp atomic capture
    {
        value = s->wide;
        s->wide *= 3;
    }
    return value + s->row[0];
}

#define PRAGMA(directive) _Pragma(#directive)
void openmp_in_macro(struct s *s)
{
    PRAGMA(omp atomic write)
    s->a = 9;
}

int main(void) { return 0; }

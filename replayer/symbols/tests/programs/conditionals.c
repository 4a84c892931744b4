// Macros whose definition depends on a condition that the source decides. Fields are laid out as in accesses.c.
#include "once.h"

struct s {
    char start[0x1000];
    int a;
    _Alignas(0x1000) int data;
};

#define ATOMIC_LOAD(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#define HAVE_BUILTINS 1
#define USE_ATOMICS 0

#if defined(_MSC_VER) || !HAVE_BUILTINS
#define BY_COMPILER(x) (x)
#elif __GNUC__ * 100 + __GNUC_MINOR__ >= 402
#define BY_COMPILER(x) ATOMIC_LOAD(x)
#else
#define BY_COMPILER(x) (x)
#endif

#if __STDC_VERSION__ >= 201112L && !defined __STDC_NO_ATOMICS__
#include <stdatomic.h>
#else
#define atomic_load(p) (*(p))
#endif

#if USE_ATOMICS
#define BY_OPTION(x) ATOMIC_LOAD(x)
#else
#define BY_OPTION(x) (x)
#endif

#ifdef UNKNOWN_OPTION
#define ALWAYS_ATOMIC(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define ALWAYS_PLAIN(x) VOLATILE(x)
#define ATOMIC_OR_CONSTANT(x) 0
#else
#define ALWAYS_ATOMIC(x) ATOMIC_LOAD(x)
#define ALWAYS_PLAIN(x) (x)
#define ATOMIC_OR_CONSTANT(x) ATOMIC_LOAD(x)
#endif

int by_compiler(struct s *s) { return BY_COMPILER(s->a); }
int by_standard(struct s *s) { return atomic_load((_Atomic int *)&s->a); }
int by_option(struct s *s) { return BY_OPTION(s->data); }
int always_atomic(struct s *s) { return ALWAYS_ATOMIC(s->a); }
int always_plain(struct s *s) { return ALWAYS_PLAIN(s->data); }
int atomic_or_constant(struct s *s) { return ATOMIC_OR_CONSTANT(s->a); }

#define REDEFINED(x) ATOMIC_LOAD(x)
int before_redefinition(struct s *s) { return REDEFINED(s->a); }
#undef REDEFINED
#define REDEFINED(x) (x)
int after_redefinition(struct s *s) { return REDEFINED(s->data); }

#undef READ_ONCE
#define READ_ONCE(x) VOLATILE(x)
int header_replaced(struct s *s) { return READ_ONCE(s->data); }

// The names of atomic operations, for macros that are not atomic.
#define atomic_exchange_value(p) (*(p))
#define rcu_dereference(x) (x)
int own_definitions(struct s *s) { return atomic_exchange_value(&s->data); }
int own_library_name(struct s *s) { return rcu_dereference(s->data); }

// Neither a pasted suffix nor a stringified argument is an unresolved name.
#define UNSIGNED(n) n##U
#define EXCEEDS(x, label) ((x) + UNSIGNED(1) + #label[0])
int pasted_and_stringified(struct s *s) { return EXCEEDS(s->data, no_such_name); }

int main(void) { return 0; }

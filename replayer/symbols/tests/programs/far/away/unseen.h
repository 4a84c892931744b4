// No source file includes this header, so its macros are as unknown as those of the command line.
#define UNSEEN_OPTION
#define LIMIT 7
#define builtin __atomic_load_n
#define peek(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#define stream(x) peek(x)
#define _get(x) peek(x)
#define load(x) peek(x)
#define CPU_PEEK(x) peek(x)
#define WITH_DEFAULT(x) peek(x)
#define ready peek(s->a)
#define SIGNAL_MAX peek(s->a)
#define publish __atomic_store_n(&s->a, 1, __ATOMIC_RELEASE)

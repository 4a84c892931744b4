// Holds only macros, so no line table names it.
#if defined(__GNUC__)
#define LOAD(x, order) __atomic_load_n(&(x), __ATOMIC_##order)
#define STORE(x, value) \
    do { \
        __atomic_store_n(&(x), (value), __ATOMIC_RELEASE); \
    } while (0)
#else
#define LOAD(x, order) (x)
#define STORE(x, value) ((x) = (value))
#endif

#define READ_ONCE(x) LOAD(x, RELAXED)
#define PEEK READ_ONCE
#define BUILTIN(name) __atomic_##name##_n
#define VOLATILE(x) (*(volatile __typeof__(x) *)&(x))
#define BARRIER() __asm__ volatile("" ::: "memory")
#define SHARED(type) _Atomic(type)

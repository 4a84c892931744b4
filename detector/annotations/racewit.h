/* Marks the blocks whose results `racewit determinism` compares across schedules. For C99 and C++11 or
 * later, with gcc or clang. In a native run each mark is a call to an empty function.
 *
 *     {
 *         RACEWIT_DETERMINISTIC("sum");                 the block ends with its scope
 *         RACEWIT_ASSUME(RACEWIT_ALL_EQUAL(input, n));
 *         total = parallel_sum(input, n);
 *         RACEWIT_ASSERT(RACEWIT_WITHIN(total, 1e-9));
 *     }
 *
 * If two executions of a block satisfy its assumptions, they must satisfy its assertions.
 *
 *     RACEWIT_EQUAL(x)                       RACEWIT_ALL_EQUAL(array, count)
 *     RACEWIT_WITHIN(x, tolerance)           RACEWIT_ALL_WITHIN(array, count, tolerance)
 *     RACEWIT_SAME_TEXT(string)              RACEWIT_SAME_SET(array, count)
 *     RACEWIT_RELATED(array, count, predicate)
 *
 * In C, x is a variable or another lvalue. In C++ it is any value, or a container that has data() and
 * size(). A struct is compared byte by byte, padding included. */
#ifndef RACEWIT_H
#define RACEWIT_H

#include <stddef.h>

/* Is given copies of two executions' arrays, and returns nonzero if they agree. It must not follow
 * pointers in them, take locks or make system calls. */
typedef int (*racewit_predicate)(const void *one, size_t one_count, const void *other, size_t other_count);

#define RACEWIT_DETERMINISTIC(name) RACEWIT_BLOCK_(name, __COUNTER__)
#define RACEWIT_ASSUME(predicate) racewit_send_(RACEWIT_ASSUMES_, predicate)
#define RACEWIT_ASSERT(predicate) racewit_send_(RACEWIT_ASSERTS_, predicate)

#define RACEWIT_EQUAL(x) racewit_relate_(RACEWIT_ONE_(x), #x, RACEWIT_EQUAL_, 0, 0)
#define RACEWIT_WITHIN(x, tolerance) racewit_relate_(RACEWIT_ONE_(x), #x, RACEWIT_WITHIN_, tolerance, 0)
#define RACEWIT_ALL_EQUAL(array, count) racewit_relate_(RACEWIT_MANY_(array, count), #array, RACEWIT_EQUAL_, 0, 0)
#define RACEWIT_ALL_WITHIN(array, count, tolerance) \
    racewit_relate_(RACEWIT_MANY_(array, count), #array, RACEWIT_WITHIN_, tolerance, 0)
#define RACEWIT_SAME_SET(array, count) racewit_relate_(RACEWIT_MANY_(array, count), #array, RACEWIT_SAME_SET_, 0, 0)
#define RACEWIT_SAME_TEXT(string) racewit_relate_(racewit_text_(string), #string, RACEWIT_EQUAL_, 0, 0)
#define RACEWIT_RELATED(array, count, predicate) \
    racewit_relate_(RACEWIT_MANY_(array, count), #array, RACEWIT_RELATED_, 0, predicate)

/* The rest is what racewit reads, and no interface. */

enum { RACEWIT_OPENS_, RACEWIT_ASSUMES_, RACEWIT_ASSERTS_, RACEWIT_CLOSES_ };
enum { RACEWIT_EQUAL_, RACEWIT_WITHIN_, RACEWIT_SAME_SET_, RACEWIT_RELATED_ };
enum { RACEWIT_BYTES_, RACEWIT_SIGNED_, RACEWIT_UNSIGNED_, RACEWIT_FLOAT_, RACEWIT_TEXT_ };

struct racewit_note_ {
    size_t action, relation, encoding, element_size, count;
    const volatile void *data;
    const char *label;
    size_t label_length;
    double tolerance;
    racewit_predicate predicate;
    const void *context;
};

#ifdef __cplusplus
extern "C" {
#endif
void racewit_note(const struct racewit_note_ *note);
__attribute__((weak, noinline)) void racewit_note(const struct racewit_note_ *note)
{
    __asm__ __volatile__("" : : "r"(note) : "memory");
}
#ifdef __cplusplus
}
#endif

static inline struct racewit_note_ racewit_values_(const volatile void *data, size_t count, size_t size, size_t encoding)
{
    struct racewit_note_ note = {0, 0, encoding, size, count, data, "", 0, 0, 0, 0};
    return note;
}

static inline struct racewit_note_ racewit_text_(const char *text)
{
    return racewit_values_(text, __builtin_strlen(text), 1, RACEWIT_TEXT_);
}

static inline struct racewit_note_ racewit_relate_(struct racewit_note_ note, const char *label, size_t relation,
                                                  double tolerance, racewit_predicate predicate)
{
    note.label = label;
    note.label_length = __builtin_strlen(label);
    note.relation = relation;
    note.tolerance = tolerance;
    note.predicate = predicate;
    return note;
}

static inline int racewit_send_(size_t action, struct racewit_note_ note)
{
    /* No optimiser can see through this, and so none changes how the function is called. */
    void (*volatile send)(const struct racewit_note_ *) = racewit_note;
    note.action = action;
    send(&note);
    return 0;
}

static inline void racewit_close_(int *block)
{
    (void)block;
    racewit_send_(RACEWIT_CLOSES_, racewit_text_(""));
}

#define RACEWIT_BLOCK_(name, number) RACEWIT_NUMBERED_BLOCK_(name, number)
#define RACEWIT_NUMBERED_BLOCK_(name, number)                                     \
    __attribute__((cleanup(racewit_close_), unused)) int racewit_block_##number = \
        racewit_send_(RACEWIT_OPENS_, racewit_relate_(racewit_text_(""), name, 0, 0, 0))

#ifdef __cplusplus
#include <type_traits>

template <class T> static inline struct racewit_note_ racewit_many_(const T *array, size_t count)
{
    static_assert(std::is_trivially_copyable<T>::value, "racewit compares bytes: give it the fields instead");
    return racewit_values_(array, count, sizeof(T),
                           std::is_floating_point<T>::value ? RACEWIT_FLOAT_
                           : std::is_same<T, char>::value   ? RACEWIT_TEXT_
                           : std::is_signed<T>::value       ? RACEWIT_SIGNED_
                           : std::is_unsigned<T>::value     ? RACEWIT_UNSIGNED_
                                                            : RACEWIT_BYTES_);
}

template <class T> static inline auto racewit_one_(const T &x, int) -> decltype(racewit_many_(x.data(), x.size()))
{
    return racewit_many_(x.data(), x.size());
}

template <class T, size_t N> static inline struct racewit_note_ racewit_one_(const T (&x)[N], int)
{
    return racewit_many_(x, N);
}

template <class T> static inline struct racewit_note_ racewit_one_(const T &x, long)
{
    return racewit_many_(&x, 1);
}

#define RACEWIT_ONE_(x) racewit_one_(x, 0)
#define RACEWIT_MANY_(array, count) racewit_many_(array, count)
#else
#define RACEWIT_ENCODING_(x)                                                                                  \
    __extension__ _Generic((x), float: RACEWIT_FLOAT_, double: RACEWIT_FLOAT_, long double: RACEWIT_FLOAT_,   \
        char: RACEWIT_TEXT_, signed char: RACEWIT_SIGNED_, short: RACEWIT_SIGNED_, int: RACEWIT_SIGNED_,      \
        long: RACEWIT_SIGNED_, long long: RACEWIT_SIGNED_, _Bool: RACEWIT_UNSIGNED_,                          \
        unsigned char: RACEWIT_UNSIGNED_, unsigned short: RACEWIT_UNSIGNED_, unsigned: RACEWIT_UNSIGNED_,     \
        unsigned long: RACEWIT_UNSIGNED_, unsigned long long: RACEWIT_UNSIGNED_, default: RACEWIT_BYTES_)
#define RACEWIT_ONE_(x) racewit_values_(&(x), 1, sizeof(x), RACEWIT_ENCODING_(x))
#define RACEWIT_MANY_(array, count) racewit_values_(array, count, sizeof *(array), RACEWIT_ENCODING_(*(array)))
#endif

#endif

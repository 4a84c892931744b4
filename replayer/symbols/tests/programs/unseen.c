// Uses macros that only the compiler sees, through `-include far/away/unseen.h`. Fields are laid out as in accesses.c.
struct s {
    char start[0x1000];
    int a;
    __attribute__((aligned(0x1000))) int data;
    int load;
};

#ifndef WITH_DEFAULT
#define WITH_DEFAULT(x) (x)
#endif
#ifdef UNSEEN_OPTION
#define BY_OPTION(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#else
#define BY_OPTION(x) (x)
#endif
#ifdef OTHER_OPTION
#define BY_OTHER_OPTION(x) __atomic_load_n(&(x), __ATOMIC_RELAXED)
#else
#define BY_OTHER_OPTION(x) (x)
#endif
#define NESTED(x) (peek(x) + 1)
#define NESTED_OBJECT (ready ? 3 : 5)
#define NESTED_STORE() do { publish; } while (0)

int lowercase(struct s *s) { return peek(s->a); }
int like_string_function(struct s *s) { return stream(s->a); }
int like_reserved_name(struct s *s) { return _get(s->a); }
int like_member(struct s *s) { return load(s->a); }
int like_system_macro(struct s *s) { return CPU_PEEK(s->a); }
int without_arguments(struct s *s) { return ready; }
int compared(struct s *s) { return ready == 3; }
int like_constant(struct s *s) { return SIGNAL_MAX * 5; }
int alias(struct s *s) { return builtin(&s->a, 0); }
void store_without_arguments(struct s *s) { publish; }
int nested(struct s *s) { return NESTED(s->a); }
int nested_object(struct s *s) { return NESTED_OBJECT; }
void nested_store(struct s *s) { NESTED_STORE(); }
int with_default(struct s *s) { return WITH_DEFAULT(s->a); }
int by_option(struct s *s) { return BY_OPTION(s->a); }
int by_other_option(struct s *s) { return BY_OTHER_OPTION(s->data); }

void spin(struct s *s)
{
    while (!ready)
        ;
}

void merged_stores(struct s *s, int which, void (*callback)(int))
{
    if (which) {
        callback(1);
        publish;
    } else {
        callback(2);
        callback(3);
        publish;
    }
}

#define APPEND(s) ((s)->data = LIMIT + 1)
void plain_beside_constant(struct s *s) { s->data = LIMIT; }
void plain_in_macro(struct s *s) { APPEND(s); }

int main(void) { return 0; }

// Fields are laid out as in accesses.c.
#include <atomic>
#include <memory>
#include <vector>

struct S {
    char start[0x1000];
    std::atomic<int> flag;
    std::atomic<bool> done;
    std::atomic<float> real;
    std::atomic<S *> next;
    std::atomic_flag busy;
    int raw;
    alignas(0x1000) int data;
    int more;
    std::vector<int> items;
};

const char *pattern = R"glob(
    /usr/*.h ")"
)glob";
volatile int sink;
__attribute__((noinline)) void use(int value) { sink = value; }

void copy_out(S &s) { s.data = s.flag; }
void copy_in(S &s) { s.flag.store(s.data, std::memory_order_release); }
bool constant(S &s) { return s.flag.load(std::memory_order_relaxed) == 3; }
int sum(S &s) { return s.flag.load(std::memory_order_acquire) + s.data; }
void guarded(S &s) { if (s.done) s.data++; }
float real(S &s) { return s.real.load(std::memory_order_relaxed) * 2; }
void set_real(S &s, float value) { s.real.store(value + 1, std::memory_order_relaxed); }
long widen(S &s) { return s.flag.load(std::memory_order_relaxed); }
void bump(S &s) { s.flag.store(s.flag.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
void clear(S &s) { s.more = 1; s.busy.clear(std::memory_order_release); }
int chase(S &s) { return s.next.load()->data; }
int builtin(S &s) { int seen = __atomic_load_n(&s.raw, __ATOMIC_ACQUIRE); return seen + s.more; }
int builtin_sum(S &s) { return s.data + __atomic_load_n(&s.raw, __ATOMIC_ACQUIRE); }
void builtin_store(S &s) { __atomic_store_n(&s.raw, s.data, __ATOMIC_RELEASE); }
std::size_t count(S &s) { return s.items.size(); }
void spin(S &s) { while (!s.done.load(std::memory_order_acquire)) use(s.data); }

void merged_atomics(S &s, bool which)
{
    if (which)
        s.flag.store(1, std::memory_order_relaxed);
    else
        s.flag.store(7, std::memory_order_relaxed);
}

void merged_plain(S &s, bool which)
{
    if (which) {
        use(1);
        s.data = 1;
    } else {
        use(2);
        sink = 0;
        s.data = 2;
    }
}

int main() {}

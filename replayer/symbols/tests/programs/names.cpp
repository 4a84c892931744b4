#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

extern "C" void watch(const char *name, const volatile void *address, size_t size);
#define WATCH(name, place) watch(name, &(place), sizeof(place))
#define STEP __attribute__((noinline)) void

namespace store {
struct Page { long number; bool dirty; };
struct Base {
    virtual ~Base() = default;
    virtual void run() {}
    int state_ = 0;
};
struct Journal : Base {
    STEP advance() { state_++; }
    STEP touch() { current->dirty = true; }
    STEP guard() { std::lock_guard<std::mutex> hold(mutex); checkpoint++; }
    long checkpoint = 0;
    std::mutex mutex;
    std::unique_ptr<Page> current = std::make_unique<Page>();
    std::vector<Page> pages{8};
    std::array<int, 4> counts{};
    std::map<int, int> index;
};
}
using namespace store;

STEP reference(Journal &journal) { journal.checkpoint = 1; }
STEP shared(const std::shared_ptr<Page> &page) { page->dirty = true; }
STEP vector(Journal &journal) { journal.pages[5].number = 1; }
STEP array(Journal &journal) { journal.counts[2] = 1; }
STEP container(Journal &journal) { journal.index.clear(); }
STEP call(Base *task) { task->run(); }

int main()
{
    Journal *made = new Journal;
    auto one = std::make_shared<Page>();
    WATCH("this->state_", made->state_), made->advance();
    WATCH("this->current->dirty", made->current->dirty), made->touch();
    watch("this->mutex", &made->mutex, 0), made->guard();
    WATCH("journal.checkpoint", made->checkpoint), reference(*made);
    WATCH("page->dirty", one->dirty), shared(one);
    WATCH("journal.pages[5].number", made->pages[5].number), vector(*made);
    WATCH("journal.counts[2]", made->counts[2]), array(*made);
    watch("journal.index", (char *)(&made->index + 1) - 8, 8), container(*made);
    watch("task->_vptr", made, 8), call(made);

    long &total = *new long(0);
    auto add = [&total, made]() __attribute__((noinline)) { total += made->checkpoint; };
    WATCH("total", total), add();
    WATCH("made->checkpoint", made->checkpoint), add();
}

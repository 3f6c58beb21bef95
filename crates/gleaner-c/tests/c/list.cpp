// The header from C++17: its macros, inline functions and linkage, with lambdas as callbacks.
#include <gleaner.h>

struct Link {
    gleaner_header header;
    Link *next;
    long number;
};

static int destroyed;

int main() {
    gleaner_heap_options options{};
    options.options = "heap=4m,verify,stress=100";
    gleaner_heap *heap = gleaner_heap_new(&options);
    gleaner_thread *thread = gleaner_attach(heap, nullptr);
    gleaner_layout layout{};
    layout.name = "Link";
    layout.size = sizeof(Link);
    layout.references = GLEANER_SLOTS(Link, next, next);
    layout.destroy = [](void *) { destroyed++; };
    const gleaner_type *type = gleaner_define_type(heap, &layout);

    Link *list = nullptr;
    gleaner_frame frame;
    gleaner_push_frame(thread, &frame, &list, sizeof list);
    for (long number = 1; number <= 1000; number++) {
        auto *made = static_cast<Link *>(gleaner_new(thread, type, sizeof(Link)));
        made->number = number;
        gleaner_store(thread, &made->next, list);
        list = made;
    }
    long sum = 0;
    for (const Link *each = list; each; each = each->next) sum += each->number;
    gleaner_pop_frame(thread, &frame);
    return gleaner_detach(thread) || gleaner_heap_free(heap) || sum != 500500 || destroyed != 1000;
}

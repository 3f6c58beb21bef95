#ifdef __linux__
#include "test.h"

#include <dlfcn.h>
#include <sys/stat.h>

void start_process(void) { setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); }

#ifdef STATIC
#include "../../include/gleaner-libgc.h"

/* The library is inside the program, and only Gleaner's has this function. */
bool is_running_on(const char *library) { return gleaner_libgc_set_listener && strstr(library, "libgc.a"); }
#else
bool is_running_on(const char *library) {
    Dl_info found;
    struct stat expected, actual;
    return dladdr(dlsym(RTLD_NEXT, "GC_malloc"), &found) && !stat(found.dli_fname, &actual) &&
           !stat(library, &expected) && actual.st_dev == expected.st_dev && actual.st_ino == expected.st_ino;
}
#endif

static size_t status_figure(const char *format) {
    char line[256];
    size_t figure = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, format, &figure) != 1) {}
    fclose(status);
    CHECK(figure > 0);
    return figure;
}

size_t resident(void) { return status_figure("VmRSS: %zu") * KIB; }
size_t peak_resident(void) { return status_figure("VmHWM: %zu") * KIB; }
size_t address_space(void) { return status_figure("VmSize: %zu") * KIB; }
size_t thread_count(void) { return status_figure("Threads: %zu"); }

size_t page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

int status_of(action *body) {
    int status;
    if (fork() == 0) body(), _exit(0);
    wait(&status);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    return WTERMSIG(status) == SIGABRT ? ABORTED : WTERMSIG(status) == SIGALRM ? TIMED_OUT : CRASHED;
}

void *map(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void unmap(void *memory, size_t size) { CHECK(!munmap(memory, size)); }

void protect(void *pages, size_t size, bool is_usable) {
    CHECK(!mprotect(pages, size, is_usable ? PROT_READ | PROT_WRITE : PROT_NONE));
}

char *temporary_file(void) {
    char *path = strdup("/tmp/gleaner-XXXXXX");
    CHECK(!close(mkstemp(path)));
    return path;
}

Thread spawn(routine *body, void *argument) {
    pthread_t thread;
    CHECK(GC_pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

Thread spawn_foreign(routine *body, void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

Thread this_thread(void) { return pthread_self(); }
void join(Thread thread) { CHECK(GC_pthread_join(thread, NULL) == 0); }
bool is_thread(void *handle, Thread thread) { return handle == (void *)thread; }

#ifndef STATIC
void *open_plugin(const char *copy) {
    char name[64];
    sprintf(name, "libplugin-%s.so", copy);
    void *plugin = dlopen(name, RTLD_NOW);
    CHECK(plugin);
    return plugin;
}

void *find_symbol(void *plugin, const char *name) { return dlsym(plugin, name); }
void close_plugin(void *plugin) { CHECK(!dlclose(plugin)); }
#endif
#endif

/* What the tests need of the system, which system-linux.c and system-windows.c provide. */
#ifdef _WIN32
/* The few POSIX calls that the tests use. */
#define setenv(name, value, replace) SetEnvironmentVariableA(name, value)
#define unsetenv(name) SetEnvironmentVariableA(name, NULL)
#define usleep(microseconds) ({ Sleep(((microseconds) + 999) / 1000); 0; })
#define sched_yield SwitchToThread
#define gettid GetCurrentThreadId
#define alarm end_after
void end_after(unsigned seconds);
#define SUSPEND_SIGNAL (-1)
#else
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#define SUSPEND_SIGNAL SIGPWR
#endif

/* Called first. It does not return in a process that `status_of` has started. */
void start_process(void);
bool is_running_on(const char *library);

/* Runs `body` in a child, and returns its exit code or one of these. On Windows the child starts afresh. */
enum { ABORTED = -1, TIMED_OUT = -2, CRASHED = -3 };
int status_of(action *body);

size_t resident(void), peak_resident(void), address_space(void), page_faults(void), thread_count(void);
void *map(size_t size), unmap(void *memory, size_t size), protect(void *pages, size_t size, bool is_usable);
/* The name of a new, empty file. */
char *temporary_file(void);

/* A foreign thread is one that the collector did not start. */
Thread spawn(routine *, void *argument), spawn_foreign(routine *, void *argument), this_thread(void);
void join(Thread);
/* Whether the collector means `thread` when it passes `handle` to a callback. */
bool is_thread(void *handle, Thread thread);

/* Opens libplugin-`copy`. */
void *open_plugin(const char *copy), *find_symbol(void *plugin, const char *name), close_plugin(void *plugin);

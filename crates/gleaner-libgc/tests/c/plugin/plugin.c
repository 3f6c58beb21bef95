/* A library with static data, built twice: one copy is linked in and one is loaded later. */
static void *statics[100];
static __thread void *thread_locals[100];

void **plugin_statics(void) { return statics; }
void **plugin_thread_locals(void) { return thread_locals; }

/* Both copies see the first one's. */
void (*plugin_hook)(void);

__attribute__((constructor)) static void call_hook(void) {
    if (plugin_hook) plugin_hook();
}

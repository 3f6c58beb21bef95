/* A library with static data, built twice: one copy is linked in and one is loaded later. */
#include "locals.h"

static void *statics[100];

void **plugin_statics(void) { return statics; }
THREAD_LOCALS(plugin_thread_locals)

/* Both copies call the first one's. */
void (*plugin_hook)(void);

__attribute__((constructor)) static void call_hook(void) {
    void (**hook)(void) = &plugin_hook;
#ifdef _WIN32
    hook = (void *)GetProcAddress(GetModuleHandleA("libplugin-early.dll"), "plugin_hook");
#endif
    if (*hook) (*hook)();
}

#ifdef _WIN32
void (*plugin_thread_hook)(void);

BOOL WINAPI DllMain(HINSTANCE module, DWORD reason, void *reserved) {
    (void)module, (void)reserved;
    if (reason == DLL_THREAD_ATTACH && plugin_thread_hook) plugin_thread_hook();
    return TRUE;
}
#endif

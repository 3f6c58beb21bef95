/* Declares `name()`, which gives the calling thread's own array of 100 pointers. */
#ifdef _WIN32
/* MinGW's GCC keeps `__thread` variables in `malloc`'s memory, so this does by hand what other compilers do. */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

extern const IMAGE_TLS_DIRECTORY _tls_used;
extern ULONG _tls_index;

#define THREAD_LOCALS(name)                                                          \
    void **name(void) {                                                              \
        static void *template[100] __attribute__((section(".tls$B")));               \
        char **blocks;                                                               \
        __asm__ volatile("movq %%gs:0x58, %0" : "=r"(blocks));                       \
        return (void **)(blocks[_tls_index] + ((ULONG_PTR)template - _tls_used.StartAddressOfRawData)); \
    }
#else
#define THREAD_LOCALS(name)                 \
    void **name(void) {                     \
        static __thread void *locals[100]; \
        return locals;                      \
    }
#endif

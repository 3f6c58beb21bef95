"""Takes the host's paging out of a measurement."""

import mmap
import multiprocessing

MADV_POPULATE_WRITE = 23


def populate(mib: int) -> None:
    size = max(mib, 1) << 20
    # The kernel serves small and huge pages from different lists.
    for pages in mmap.MADV_NOHUGEPAGE, mmap.MADV_HUGEPAGE:
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
            memory.madvise(pages)
            memory.madvise(MADV_POPULATE_WRITE)


def touch_free_memory(mib: int) -> None:
    """A virtual machine's host may have taken back free memory, and is slow to return it."""
    # In a child, since later children would inherit this process's peak size.
    toucher = multiprocessing.Process(target=populate, args=[mib])
    toucher.start()
    toucher.join()

/* Preloaded into VirtualBox, this puts the guest's RAM above 2 MiB into a file that the tests can map too. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST = 2 << 20 }; /* VirtualBox allocates all from here on in one piece */

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
    if (size != RAM_SIZE - FIRST || !(flags & MAP_ANONYMOUS))
        return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
    fd = open(RAM_FILE, O_RDWR);
    void *ram = (void *)syscall(SYS_mmap, address, size, protection, MAP_SHARED, fd, (long)FIRST);
    close(fd);
    return ram;
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));

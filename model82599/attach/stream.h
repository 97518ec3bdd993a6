/* Whole messages over a Unix stream socket, with the file descriptors that come along. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MOST_FDS = 16 };

struct fds {
    int fd[MOST_FDS];
    unsigned count;
};

/* Both return false once the other side is gone. */
bool stream_read(int socket, void *bytes, size_t length, struct fds *fds);
bool stream_write(int socket, const void *bytes, size_t length);

/* Take one of the descriptors over, or get -1 if there is no such. */
int fds_take(struct fds *fds, unsigned index);
/* Close those that nobody took. */
void fds_close(struct fds *fds);

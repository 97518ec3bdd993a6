#include "stream.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void collect(struct msghdr *message, struct fds *fds) {
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; i < (part->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            if (fds->count < MOST_FDS)
                fds->fd[fds->count++] = fd;
            else
                close(fd);
        }
    }
}

bool stream_read(int socket, void *bytes, size_t length, struct fds *fds) {
    for (size_t done = 0; done < length;) {
        _Alignas(struct cmsghdr) char control[256];
        struct iovec rest = {(char *)bytes + done, length - done};
        struct msghdr message = {
            .msg_iov = &rest, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
        ssize_t got = recvmsg(socket, &message, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return false;
        collect(&message, fds);
        done += (size_t)got;
    }
    return true;
}

bool stream_write(int socket, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t sent = write(socket, (const char *)bytes + done, length - done);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent < 0 ? 0 : (size_t)sent;
    }
    return true;
}

int fds_take(struct fds *fds, unsigned index) {
    if (index >= fds->count)
        return -1;
    int fd = fds->fd[index];
    fds->fd[index] = -1;
    return fd;
}

void fds_close(struct fds *fds) {
    for (; fds->count; fds->count--)
        if (fds->fd[fds->count - 1] >= 0)
            close(fds->fd[fds->count - 1]);
}

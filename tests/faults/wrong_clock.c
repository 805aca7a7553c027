/* Preloaded, it moves CLOCK_REALTIME for one process: by the size of CLOCK_OFFSET_FILE, less
 * 10,000, in seconds. The kernel's stamps on datagrams move with it. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static time_t offset_s(void) {
    const char *name = getenv("CLOCK_OFFSET_FILE");
    struct stat file;
    return name && stat(name, &file) == 0 ? file.st_size - 10000 : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME)
        now->tv_sec += offset_s();
    return failed;
}

static void move_stamp(struct msghdr *message) {
    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item))
        if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SO_TIMESTAMPNS)
            ((struct timespec *)CMSG_DATA(item))->tv_sec += offset_s();
}

int recvmmsg(int socket, struct mmsghdr *messages, unsigned room, int flags, struct timespec *wait) {
    int count = syscall(SYS_recvmmsg, socket, messages, room, flags, wait);
    for (int index = 0; index < count; index++)
        move_stamp(&messages[index].msg_hdr);
    return count;
}

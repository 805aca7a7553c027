/* With LD_PRELOAD, makes TCP_INFO as short as an older kernel's: TCP_INFO_BYTES long. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    socklen_t known = atoi(getenv("TCP_INFO_BYTES"));

    if (level == IPPROTO_TCP && name == TCP_INFO && *length > known)
        *length = known;
    return syscall(SYS_getsockopt, fd, level, name, value, length);
}

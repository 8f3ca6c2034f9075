/* Injects one fault into whatever process loads it with LD_PRELOAD. Only files below FAULT_ROOT count.
 *
 * FAULT_MODE     strikes at the FAULT_AT-th      and there
 * kill-before    change                          kills the process before it is made
 * disk-full      change                          fails it, and every later one that needs space
 * kill-after     sync                            kills the process as it returns
 * sync-fails     sync                            fails it, once
 *
 * A change is a new name, a rename, a removal, or the first write after a sync: so each commit is one change and
 * one sync. FAULT_LOG gets a line for the fault, and one for each write that its process makes afterwards.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_int points, struck, synced = 1;

static int mode_is(const char *mode) { return !strcmp(getenv("FAULT_MODE"), mode); }

static int ends_with(const char *text, const char *end) {
    size_t length = strlen(text), tail = strlen(end);
    return length >= tail && !strcmp(text + length - tail, end);
}

/* The test's own files are the world outside, which no fault of the run's disk touches. */
static int counts(const char *path) {
    const char *root = getenv("FAULT_ROOT");
    return root && !strncmp(path, root, strlen(root)) && !ends_with(path, ".notes") && !ends_with(path, ".log");
}

static int fd_counts(int fd, char *path) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return counts(path);
}

static void tell(const char *what, const char *path) {
    int log = syscall(SYS_openat, AT_FDCWD, getenv("FAULT_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dprintf(log, "%s %s\n", what, path);
    close(log);
}

static int strikes(const char *call, const char *path) {
    if (++points != atoi(getenv("FAULT_AT"))) return 0;
    tell(call, path);
    return struck = 1;
}

static void die(void) {
    kill(getpid(), SIGKILL);
    for (;;) pause();
}

/* Whether the call must fail for want of space. */
static int change(const char *call, const char *path, int is_point) {
    if (is_point && mode_is("kill-before") && strikes(call, path)) die();
    if (is_point && mode_is("disk-full")) strikes(call, path);
    if (!struck || !mode_is("disk-full")) return 0;
    errno = ENOSPC;
    return 1;
}

static int write_fails(int fd) {
    char path[PATH_MAX];
    if (!fd_counts(fd, path)) return 0;
    /* SQLite's shared memory and the witness are no part of a commit, and must not stand in for the log's first write. */
    int aside = ends_with(path, "-shm") || ends_with(path, "/store.seen") || ends_with(path, "/store.seen.new");
    if (change("write", path, aside ? 0 : atomic_exchange(&synced, 0))) return 1;
    if (struck) tell("wrote", path);
    return 0;
}

static int sync_with(int (*real)(int), int fd) {
    char path[PATH_MAX];
    if (!fd_counts(fd, path)) return real(fd);
    synced = 1;
    if (mode_is("sync-fails") && strikes("sync", path)) return errno = EIO, -1;
    int result = real(fd);
    if (mode_is("kill-after") && strikes("sync", path)) die();
    return result;
}

int fsync(int fd) { return sync_with(REAL(fsync), fd); }

int fdatasync(int fd) { return sync_with(REAL(fdatasync), fd); }

ssize_t write(int fd, const void *data, size_t size) { return write_fails(fd) ? -1 : REAL(write)(fd, data, size); }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return write_fails(fd) ? -1 : REAL(pwrite64)(fd, data, size, at);
}

ssize_t sendfile64(int fd, int from, off64_t *at, size_t size) {
    return write_fails(fd) ? -1 : REAL(sendfile64)(fd, from, at, size);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (flags & O_CREAT && counts(path) && access(path, F_OK) && change("create", path, 1)) return -1;
    return REAL(open64)(path, flags, mode);
}

int mkdir(const char *path, mode_t mode) {
    return counts(path) && access(path, F_OK) && change("mkdir", path, 1) ? -1 : REAL(mkdir)(path, mode);
}

int rename(const char *from, const char *to) {
    return counts(to) && change("rename", to, 1) ? -1 : REAL(rename)(from, to);
}

int rmdir(const char *path) {
    if (counts(path) && !access(path, F_OK)) change("rmdir", path, 1);
    return REAL(rmdir)(path);
}

int unlink(const char *path) {
    if (counts(path) && !access(path, F_OK)) change("unlink", path, 1);
    return REAL(unlink)(path);
}

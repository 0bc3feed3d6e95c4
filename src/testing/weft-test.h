/*
 * libweft-test starts programs on other hosts, gives faults and waits, from inside a test.
 *
 * The test must run under `weft run`, whose fabric these functions act on. On failure they return
 * a negative number, and have written the reason to standard error. Any thread may call them. Each
 * runs the `weft` command as a child, so the test must not ignore SIGCHLD, nor reap children that
 * it did not start.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Whether this process runs under `weft run`. A test that also runs on adapters can skip if not. */
bool weft_present(void);

/*
 * Does `weft fault` with the words that printf() would make, such as "power-off h2". Returns 0 once
 * the fault has struck, or, if it has an `after=`, once it waits for that.
 */
int weft_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Does `weft wait` with such words: "listening h2:7471", or "--timeout 1min fired". Returns 0 once
 * the condition holds. The default timeout is 10 seconds.
 */
int weft_wait(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Starts a program on a host. Its arguments follow, and end with NULL. Returns the id of a child
 * that stands for the program in kill() and waitpid(). If the host or the program does not exist,
 * that child says so and exits with 125 or 127. A failure is never -1, which kill() would take for
 * all of the user's processes, but a negative number that names none.
 */
pid_t weft_start(const char *host, const char *program, ...) __attribute__((sentinel));

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

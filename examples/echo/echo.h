/* A client sends a number over RDMA, and a server sends it back. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
	ECHO_FOREVER = -1
};

struct echo;

/* Each returns a connection on port 7471, or NULL with errno set. */
struct echo *echo_accept(void);
struct echo *echo_connect(const char *host);

/* Each exchanges one number. It returns NULL, or else what went wrong. */
const char *echo_answer(struct echo *echo);
const char *echo_ask(struct echo *echo, uint32_t number, int timeout_ms);

void echo_close(struct echo *echo);

#ifdef __cplusplus
}
#endif

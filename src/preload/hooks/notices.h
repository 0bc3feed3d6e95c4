/* Calls of the program's after which a peer's way into its memory would do harm. */
#pragma once

#include <stdbool.h>

struct notices {
	/* Its pid is about to name other memory. The caller may be the child of a vfork(). */
	void (*before_exec)(void);
	void (*exec_failed)(void);
	/* Whether peers may have aliases of its memory. If so, the next is called too. */
	bool (*may_be_aliased)(void);
	/* A file in memory is about to lose pages, whose touch would then raise SIGBUS. */
	void (*before_shortening)(void);
};

/* NULL until the process uses verbs. */
extern const struct notices *_Atomic notices;

/* Whether it is a file on tmpfs or hugetlbfs. A memfd is one. */
bool file_is_memory(int fd);

/* The value of `call`, which is one of the exec functions. */
#define NOTICED_EXEC(call)                                                                         \
	({                                                                                         \
		const struct notices *told_ = notices;                                             \
		if (told_)                                                                         \
			told_->before_exec();                                                      \
		int result_ = (call);                                                              \
		if (told_)                                                                         \
			told_->exec_failed();                                                      \
		result_;                                                                           \
	})

/* For a library that hooks execve() and execvpe(): the other forms, by way of those two. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <unistd.h>

static inline int exec_list(__typeof__(execve) *exec, const char *file, const char *first,
			    va_list rest, bool has_environment)
{
	size_t count = 1;
	va_list counting;

	va_copy(counting, rest);
	for (const char *argument = first; argument; count++)
		argument = va_arg(counting, const char *);
	va_end(counting);

	char *arguments[count];

	arguments[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, char *);
	return exec(file, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, exec, has_environment)                                                     \
	EXPORT int name(const char *file, const char *first, ...)                                  \
	{                                                                                          \
		va_list rest;                                                                      \
		va_start(rest, first);                                                             \
		int result = exec_list(exec, file, first, rest, has_environment);                  \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

#define EXEC_VECTOR(name, exec)                                                                    \
	EXPORT int name(const char *file, char *const arguments[])                                 \
	{                                                                                          \
		return exec(file, arguments, environ);                                             \
	}

/* Defines them all, with the library's own EXPORT. */
#define OTHER_FORMS_OF_EXEC()                                                                      \
	EXEC_VECTOR(execv, execve)                                                                 \
	EXEC_VECTOR(execvp, execvpe)                                                               \
	EXEC_LIST(execl, execve, false)                                                            \
	EXEC_LIST(execle, execve, true)                                                            \
	EXEC_LIST(execlp, execvpe, false)

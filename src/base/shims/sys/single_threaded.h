/* glibc has this header from version 2.32. Under an older one, any process may have threads. */
#pragma once

extern char glibc_single_threaded __asm__("__libc_single_threaded") __attribute__((weak));

#define __libc_single_threaded (&glibc_single_threaded && glibc_single_threaded)
